"""Stands in for the native extension under the real `cuda.bench`, which needs a driver."""

import runpy
import sys
from pathlib import Path
from types import ModuleType

registered = []


class Benchmark:
    def __init__(self, function):
        self.function, self.name, self.axes = function, function.__name__, {}
        registered.append(self)

    def add_int64_axis(self, name, values):
        self.axes[name] = list(values)
        return self


def run_all_benchmarks(argv):
    for benchmark in registered:
        benchmark.function(None)
    program = runpy.run_path(str(Path(__file__).parents[1] / "program.py"))
    # NVBench passes over argv[0], whatever it holds.
    program["run"]([{"name": one.name, "axes": one.axes} for one in registered], list(argv)[1:])


native = sys.modules["cuda.bench.cu13._nvbench"] = ModuleType("_nvbench")
native.__getattr__ = lambda name: (
    type(name, (), {}) if not name.startswith("__") else object.__getattribute__(native, name)
)
native.register, native.run_all_benchmarks = Benchmark, run_all_benchmarks
bindings = sys.modules["cuda.bindings"] = ModuleType("cuda.bindings")
bindings.__version__ = "13.0.0"
if "launcher.py" in " ".join(sys.orig_argv):
    import cuda

    cuda.bindings = bindings
