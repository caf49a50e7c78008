"""The views of histories, drift and noise."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, Field

from benchyard.wire.comparisons import MetricInfo
from benchyard.wire.history import Change, Drift, History, HistoryPoint, NoiseReport, SeriesHistory, SeriesName
from benchyard_web.views.base import View, Window
from benchyard_web.views.comparisons import Facets


class BranchChoices(BaseModel):
    """What a project's histories can be narrowed to; long lists are cut."""

    branch: str
    branches: list[str]
    suites: list[str]
    tags: list[str]
    facets: Facets


class HistoryFrame(View):
    choices: BranchChoices | None = Field(description="Null on a server without a project.")


class HistoryView(HistoryFrame):
    template = "history.html"

    metric: MetricInfo
    history: History | None


class DriftView(HistoryFrame):
    template = "history_drift.html"

    drifts: list[Drift]


class NoiseView(HistoryFrame):
    template = "history_noise.html"

    report: NoiseReport | None


class Reading(NamedTuple):
    """A series at one commit."""

    at: int
    point: HistoryPoint
    center: float
    step: Change | None


def readings(history: History, series: SeriesHistory, places: Iterable[int] | None = None) -> list[Reading]:
    """At those places or at all, oldest first, and only where it was measured."""
    steps, points, centers = {change.commit: change for change in series.changes}, history.points, series.center
    return [
        Reading(at, points[at], center, steps.get(points[at].commit))
        for at in (range(len(points)) if places is None else sorted(places))
        if (center := centers[at]) is not None
    ]


class SeriesView(View):
    template = "series.html"

    name: SeriesName
    metric: MetricInfo
    history: History
    branches: list[str]
    window: Window = Field(description="The measured commits that the table lists, newest first.")

    @property
    def readings(self) -> list[Reading]:
        return [reading for series in self.history.series for reading in readings(self.history, series)]
