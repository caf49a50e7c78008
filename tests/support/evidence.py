"""Inputs for the statistics, made from plain numbers."""

import numpy as np

from benchyard.stats.evidence import Environment, Evidence, Layout, Runs
from benchyard.stats.metrics import TIME


def runs_of(environments=None, points=None, **columns):
    """Runs from matrices, or from numbers and lists that stretch to them. Columns not given are NaN."""
    matrices = np.broadcast_arrays(*(np.atleast_2d(np.asarray(v, dtype=float)) for v in columns.values()))
    known, shape = dict(zip(columns, matrices, strict=True)), matrices[0].shape

    def column(name):
        matrix = np.array(known.get(name, np.full(shape, np.nan)))
        matrix.flags.writeable = False
        return matrix

    return Runs(environments or [Environment()] * shape[0], points or range(shape[0]), column)


def layout_of(states, per_benchmark=4):
    benchmark = np.arange(states) // per_benchmark
    return Layout(np.zeros(states, dtype=np.intp), benchmark, [{"N": i % per_benchmark} for i in range(states)])


def evidence_of(ref, cmp, history=None, *, layout=None, metric=TIME, min_change=0.01, same_margin=0.025, looks=1):
    states = ref.column("mean").shape[1]
    history = history or runs_of(mean=np.empty((0, states)))
    thresholds = np.full(states, min_change), np.full(states, same_margin)
    return Evidence(ref, cmp, history, layout or layout_of(states), metric, *thresholds, looks)
