"""Rewrites NVBench's two layouts of 2021 as today's.

The first has lists, and summaries with a `name` and `values`. The second keys axes, states and
summaries by their display names. Neither has `meta` or tags.
"""

from typing import Any

Tree = dict[str, Any]

_TAGS = {
    "Number of Samples (Cold)": "nv/cold/sample_size",
    "Average CPU Time (Cold)": "nv/cold/time/cpu/mean",
    "CPU Relative Standard Deviation (Cold)": "nv/cold/time/cpu/stdev/relative",
    "Average GPU Time (Cold)": "nv/cold/time/gpu/mean",
    "GPU Relative Standard Deviation (Cold)": "nv/cold/time/gpu/stdev/relative",
    "Element Throughput": "nv/cold/bw/item_rate",
    "Average Global Memory Throughput": "nv/cold/bw/global/bytes_per_second",
    "Percent Peak Global Memory Throughput": "nv/cold/bw/global/utilization",
    "Average GPU Time (Batch)": "nv/batch/time/gpu/mean",
    "Number of Samples (Batch)": "nv/batch/sample_size",
}
_ABOUT_THE_SUMMARY = {"short_name": "name", "hint": "hint", "description": "description", "hide": "hide"}


def is_old_layout(tree: Tree) -> bool:
    benchmarks = tree["benchmarks"]
    if "meta" in tree or not isinstance(benchmarks, list):
        return False
    return any(isinstance(entry, dict) and _has_old_states(entry.get("states")) for entry in benchmarks)


def _has_old_states(states: Any) -> bool:
    if isinstance(states, list):
        return any(isinstance(state, dict) and "description" in state and "name" not in state for state in states)
    return isinstance(states, dict)


def modernize(tree: Tree) -> Tree:
    benchmarks = [
        benchmark
        | {"axes": _listed(benchmark.get("axes")), "states": [_state(s) for s in _listed(benchmark["states"])]}
        for benchmark in tree["benchmarks"]
    ]
    modern = tree | {"benchmarks": benchmarks}
    only_lists = not any(isinstance(benchmark["states"], dict) for benchmark in tree["benchmarks"])
    if only_lists and _counts_in_percent(modern):
        _divide_percentages(modern)
    return modern


def _listed(entries: Any) -> list[Tree]:
    if isinstance(entries, dict):
        return [{**entry, "name": name} for name, entry in entries.items()]
    return list(entries or [])


def _state(state: Tree) -> Tree:
    summaries = state.get("summaries") or []
    named = summaries.items() if isinstance(summaries, dict) else [(s["name"], s["values"]) for s in summaries]
    return state | {
        "name": state.get("name") or state.get("description"),
        "axis_values": _listed(state.get("axis_values")),
        "summaries": [_summary(name, _listed(values)) for name, values in named],
    }


def _summary(name: str, values: list[Tree]) -> Tree:
    about = {_ABOUT_THE_SUMMARY[v["name"]]: v["value"] for v in values if v["name"] in _ABOUT_THE_SUMMARY}
    return about | {"tag": _TAGS.get(name, name), "data": [v for v in values if v["name"] not in _ABOUT_THE_SUMMARY]}


def _counts_in_percent(tree: Tree) -> bool:
    """NVBench's first weeks wrote 0 to 100, and nothing in a file says so but the numbers."""
    peaks = {device["id"]: device.get("global_memory_bus_bandwidth") for device in tree.get("devices") or []}
    for benchmark in tree["benchmarks"]:
        for state in benchmark["states"]:
            values = {s["tag"]: d["value"] for s in state["summaries"] for d in s["data"] if d["name"] == "value"}
            bandwidth = values.get("nv/cold/bw/global/bytes_per_second")
            utilization = values.get("nv/cold/bw/global/utilization")
            if bandwidth and utilization and (peak := peaks.get(state.get("device"))):
                return float(utilization) > 10 * float(bandwidth) / float(peak)
    # The default noise limit was 0.5 before the change and 0.005 after it.
    return any(float(benchmark.get("max_noise") or 0) >= 0.1 for benchmark in tree["benchmarks"])


def _divide_percentages(tree: Tree) -> None:
    summaries = (s for benchmark in tree["benchmarks"] for state in benchmark["states"] for s in state["summaries"])
    for summary in summaries:
        for datum in summary["data"]:
            if summary.get("hint") == "percentage" and datum["name"] == "value" and datum["value"] is not None:
                datum["value"] = float(datum["value"]) / 100
