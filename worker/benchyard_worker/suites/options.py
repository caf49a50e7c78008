"""Which of NVBench's options a user may pass on."""

import re
from collections.abc import Iterable

_CHANGE_THE_GPU = {"--lock-gpu-clocks", "--lgc", "--persistence-mode", "--pm"}
_WORKERS_OWN = {
    "use the worker's --benchmark": {"-b", "--benchmark"},
    "use the worker's --axis": {"-a", "--axis"},
    "use the worker's --gpu": {"-d", "--device", "--devices"},
    "the worker collects the results itself": {"--json", "--jsonbin"},
    "it measures nothing": {"-l", "--list", "-h", "--help", "--version", "--jsonlist-benches", "--jsonlist-devices"},
}


def check_leaves_gpu_alone(arguments: Iterable[str]) -> None:
    """Looks inside arguments too, since a host program takes NVBench's options as one string."""
    for argument in arguments:
        for word in _CHANGE_THE_GPU.intersection(re.split(r"""[\s="']""", argument)):
            raise ValueError(f"{word} changes the GPU for everyone, so the worker never passes it on")


def check_options(options: list[str]) -> list[str]:
    check_leaves_gpu_alone(options)
    for option in options:
        for advice, names in _WORKERS_OWN.items():
            if option.partition("=")[0] in names:
                raise ValueError(f"NVBench's {option} is not passed on: {advice}")
    return options
