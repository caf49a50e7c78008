"""python -m benchmarks.accuracy CORPUS [--draws N] [--only PART ...] [--reruns]

CORPUS holds a folder or a tar archive per card. Each has a folder per run and `runs.json`:
{"work": [{}, {"reduce": 1.02}], "runs": [{"run": "v0-00", "version": 0, "condition": "quiet"}, ...]}
"work" gives, for each version, the benchmarks whose amount of work differs from 1. A version needs 14 quiet runs.
With --reruns, CORPUS holds only a folder per run, all of identical code on one card.
"""

import argparse
import tarfile
import tempfile
from pathlib import Path

from benchmarks.accuracy.recordings import Card
from benchmarks.accuracy.reports import PARTS, reruns
from benchmarks.accuracy.tally import heading


def open_cards(corpus: Path, scratch: Path) -> list[Card]:
    for archive in corpus.glob("*.tar*"):
        with tarfile.open(archive) as tar:
            tar.extractall(scratch / archive.name.split(".")[0], filter="data")
    return [Card(index.parent) for root in (corpus, scratch) for index in sorted(root.glob("*/runs.json"))]


def open_reruns(corpus: Path) -> Card:
    runs = [{"run": run.name, "version": 0, "condition": "quiet"} for run in sorted(corpus.glob("*/"))]
    if len(runs) < 2:
        raise SystemExit(f"{corpus} needs a folder for each of at least two runs")
    return Card(corpus, {"work": [{}], "runs": runs})


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--draws", type=int, default=10, help="random draws of each situation per card")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=PARTS,
        default=[part for part in PARTS if part != "rival"],
        help="the parts to run; by default all but rival, which starts nvbench-compare-robust for every pair",
    )
    parser.add_argument("--reruns", action="store_true", help="count false alarms among reruns of any suite")
    arguments = parser.parse_args()
    if arguments.draws < 1:
        parser.error("--draws must be at least 1")
    if arguments.reruns:
        print(heading("reruns"), *reruns(open_reruns(arguments.corpus)), sep="\n")
        return
    with tempfile.TemporaryDirectory() as scratch:
        cards = open_cards(arguments.corpus, Path(scratch))
        if not cards:
            parser.error(f"{arguments.corpus} holds no folder or archive with a runs.json")
        for part in arguments.only:
            print(heading(part))
            for line in PARTS[part](cards, arguments.draws):
                print(line, flush=True)
            print()


if __name__ == "__main__":
    main()
