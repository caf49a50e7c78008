"""Cuts plotly.js down to the kinds of trace that the pages draw, since browsers take long to start all fifty.

The `plotly` package has only the whole library, as esbuild packs it: a list of modules, each a function that runs
when another first calls it, and a last one that registers every kind of trace. So what that last one no longer
reaches can go. `plots.js` falls back on the whole library where the result does not work.
"""

import re
from collections.abc import Iterable

_WANTED_TRACES = ("heatmap",)
"""Scatter traces are part of the core."""

_NAME = r"[\w$]+"
_WRAPPER = re.compile(rf"({_NAME})=\([\w,]+\)=>\(\)=>")
"""The functions that make a module lazy: one for CommonJS modules, one for ES modules."""
_REGISTERED = re.compile(rf"\.register\(\[((?:{_NAME}\(\),?)+)\]\)")
_CALL = re.compile(rf"(?<![\w$.])({_NAME})\(\)")


def slimmed(library: str) -> str:
    """The library itself where it is not packed as expected."""
    wrappers = "|".join(map(re.escape, _WRAPPER.findall(library[:10_000])))
    # An ES module's declarations stand before its wrapper, so it stays in one piece with the module before it.
    pieces = re.split(rf";(?=var {_NAME}=(?:{wrappers})\((?!\(\)=>))", library)
    if len(pieces) < 3 or not (registered := _REGISTERED.search(pieces[-1])):
        return library
    first, *modules, last = pieces
    graph = _Graph(modules, wrappers)
    wanted = [f"{name}()" for name in _CALL.findall(registered[1]) if graph.is_wanted_trace(name)]
    if len(wanted) != len(_WANTED_TRACES):
        return library
    last = last.replace(registered[1], ",".join(wanted))
    kept = graph.reached_from(_CALL.findall(first + last))
    return ";".join([first, *(modules[index] for index in sorted(kept)), last])


class _Graph:
    def __init__(self, modules: list[str], wrappers: str) -> None:
        self._modules = modules
        definition = re.compile(rf"[ ,]({_NAME})=(?:{wrappers})\(")
        self._homes: dict[str, list[int]] = {}
        for index, module in enumerate(modules):
            for name in definition.findall(module):
                self._homes.setdefault(name, []).append(index)

    def _called_by(self, index: int) -> list[str]:
        """A local function that shares a module's name only keeps more than is needed."""
        return _CALL.findall(self._modules[index])

    def _homes_of(self, names: Iterable[str]) -> set[int]:
        return {index for name in names for index in self._homes.get(name, ())}

    def is_wanted_trace(self, name: str) -> bool:
        """What is registered is a stub, which calls the module that defines the trace."""
        inner = self._homes_of(called for stub in self._homes_of([name]) for called in self._called_by(stub))
        marks = [f'moduleType:"trace",name:"{trace}"' for trace in _WANTED_TRACES]
        return any(mark in self._modules[index] for index in inner for mark in marks)

    def reached_from(self, names: Iterable[str]) -> set[int]:
        reached: set[int] = set()
        while new := self._homes_of(names) - reached:
            reached |= new
            names = [name for index in new for name in self._called_by(index)]
        return reached
