"""python -m benchmarks.pages [--states 50000] [--commits 5000] [--postgres URL]

Fills a real server with made-up results, and times its pages in Chromium. The first visit to each starts with an
empty browser cache, and the others are later visits, whose median is shown; no page itself is ever cached.
A page is "readable" when its text and tables are there, and "drawn" when every plot in view is as well.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
from itertools import islice, product
from typing import Any

import httpx
from playwright.sync_api import Browser, BrowserContext, sync_playwright

from benchmarks.servers import empty_database, serving
from benchmarks.speed.workloads import commit

TARGET_SECONDS = 2
TYPES = ("I8", "I16", "I32", "I64", "F32")
SIZES = tuple(1 << power for power in range(10, 30, 2))
EARLIER_RUNS = 5
STATES_IN_HISTORY = 48
STEP_EVERY = 400

_WHEN_DRAWN = """() => [...document.querySelectorAll("[data-plot]")].every(
    (figure) => figure.dataset.drawn || figure.getBoundingClientRect().top > innerHeight
) && [performance.getEntriesByType("navigation")[0].domContentLoadedEventEnd, performance.now()]"""


def _datum(name: str, value: str | float) -> dict[str, str]:
    kind = "string" if isinstance(value, str) else "int64" if isinstance(value, int) else "float64"
    return {"name": name, "type": kind, "value": str(value)}


def _state(kind: str, size: int, factor: float) -> dict[str, Any]:
    time = (5e-6 + size * 2e-12 * (1 + TYPES.index(kind))) * factor
    spread = {"mean": time, "median": time, "stdev/relative": 0.004, "iqr/relative": 0.004}
    values = {"nv/cold/sample_size": 500} | {f"nv/cold/time/gpu/{name}": value for name, value in spread.items()}
    return {
        "device": 0,
        "axis_values": [_datum("T", kind), _datum("Elements", size)],
        "summaries": [{"tag": tag, "data": [_datum("value", value)]} for tag, value in values.items()],
    }


def _results(states: int, slowdown: float, noise: random.Random) -> bytes:
    """Every tenth benchmark is slower by `slowdown`."""
    per_benchmark = len(TYPES) * len(SIZES)
    benchmarks = []
    for number, start in enumerate(range(0, states, per_benchmark)):
        level = slowdown if number % 10 == 0 else 1
        points = islice(product(TYPES, SIZES), states - start)
        measured = [_state(kind, size, level * noise.gauss(1, 0.002)) for kind, size in points]
        benchmarks.append({"name": f"kernel_{number}", "devices": [0], "states": measured})
    devices = [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]
    return json.dumps({"meta": {"argv": ["kernels"]}, "devices": devices, "benchmarks": benchmarks}).encode()


def _upload(http: httpx.Client, project: str, number: int, body: bytes, **others: str) -> str:
    fields = commit(number) | {"project": project}
    return str(http.post("/api/v1/runs", params=fields | others, content=body).raise_for_status().json()["id"])


def fill_wide(http: httpx.Client, states: int) -> dict[str, str]:
    noise = random.Random(1)
    for number in range(EARLIER_RUNS):
        ref = _upload(http, "wide", number, _results(states, 1, noise))
    cmp = _upload(http, "wide", EARLIER_RUNS, _results(states, 1.05, noise), branch="topic")
    sides = f"ref={ref}&cmp={cmp}"
    return {
        "Comparison": f"/compare?{sides}",
        "Comparison, by benchmark": f"/compare/benchmarks?{sides}",
        "Comparison, along an axis": f"/compare/plot?{sides}",
        "Comparison, heat maps": f"/compare/plot?{sides}&show=heatmap",
        "State in the comparison": f"/states/{cmp}-0?{sides}",
        "Run": f"/runs/{cmp}",
        "Small multiples": "/history?project=wide",
        "Overview": "/projects/wide",
    }


def fill_long(http: httpx.Client, commits: int) -> dict[str, str]:
    noise = random.Random(2)
    for number in range(commits):
        body = _results(STATES_IN_HISTORY, 1.03 ** (number // STEP_EVERY), noise)
        tag = f"v{number // 500}" if number % 500 == 0 else ""
        run = _upload(http, "long", number, body, tag=tag, driver=f"{550 + number // 1500}.0")
    series = http.get(f"/api/v1/states/{run}-0").raise_for_status().json()["series"]
    return {
        "Series, every commit": f"/series/{series}?commits={commits}",
        "Small multiples, every commit": f"/history?project=long&commits={commits}",
        "Small multiples": "/history?project=long",
        "Drift": "/history/drift?project=long",
        "Regressions": "/findings?project=long",
        "Overview": "/projects/long",
    }


def visit(context: BrowserContext, url: str) -> tuple[float, float]:
    """Seconds from the start of navigation until the page is readable, and until it is drawn."""
    with context.new_page() as page:
        response = page.goto(url, timeout=0)
        if response is None or not response.ok:
            raise RuntimeError(f"{url} gave no page")
        readable, drawn = page.wait_for_function(_WHEN_DRAWN, polling=20).json_value()
    return readable / 1000, drawn / 1000


def report(browser: Browser, http: httpx.Client, title: str, pages: dict[str, str], visits: int) -> None:
    # The server finds steps in the background; a reader days later does not wait for that.
    http.get("/api/v1/findings").raise_for_status()
    print(f"\n| {title} | First: readable | drawn | Later: readable | drawn |")
    print("|---" * 5 + "|")
    for name, path in pages.items():
        with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
            first, *times = [visit(context, str(http.base_url.join(path))) for _ in range(1 + visits)]
        readable, drawn = (statistics.median(column) for column in zip(*times, strict=True))
        cells = (f"{seconds:.2f} s{' (over)' * (seconds > TARGET_SECONDS)}" for seconds in (*first, readable, drawn))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--states", type=int, default=50_000, help="of the wide comparison")
    parser.add_argument("--commits", type=int, default=5000, help="of the long history")
    parser.add_argument("--visits", type=int, default=5, help="later visits to each page")
    parser.add_argument("--postgres", help="a server to make a database on; by default, SQLite")
    options = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("Chromium is not installed.")
    with empty_database(options.postgres) as database, serving(database) as server:
        http = server.http
        wide, long = fill_wide(http, options.states), fill_long(http, options.commits)
        with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
            report(browser, http, f"{options.states:,} states", wide, options.visits)
            report(browser, http, f"{options.commits:,} commits", long, options.visits)


if __name__ == "__main__":
    main()
