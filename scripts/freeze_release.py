"""Records what this release stores and promises in tests/data/released/VERSION, which every later release must open.

python -m scripts.freeze_release
"""

import argparse
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.support.freezing import RELEASED, freeze


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replace", action="store_true", help="Only for a version that has not been released.")
    folder = RELEASED / version("benchyard")
    if not parser.parse_args().replace and folder.exists():
        parser.error(f"{folder} exists. Raise the version in pyproject.toml and install again.")
    with tempfile.TemporaryDirectory() as made:
        freeze(Path(made))
        folder.mkdir(parents=True, exist_ok=True)
        for path in Path(made).iterdir():
            shutil.copyfile(path, folder / path.name)
    print(f"Wrote {folder}.")


if __name__ == "__main__":
    main()
