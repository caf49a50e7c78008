"""Starts `bench-server`."""

import gc

from benchyard_service.allocator import keep_freed_memory


def main() -> None:
    keep_freed_memory()
    # Imports and large requests make many objects that all live on, and each collection would walk them again.
    gc.disable()
    from benchyard.cli.running import run_app
    from benchyard_service.cli import app

    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    gc.enable()
    run_app(app)


if __name__ == "__main__":
    main()
