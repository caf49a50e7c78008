"""The quantities that can be compared."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    unit: str
    """`s`, `B/s`, `items/s`, `cycles`, `B`, `%` (a fraction), `Hz`, or empty."""
    more_is_better: bool = False
    tag: str | None = None
    """Set for a custom summary, whose values are the column `custom`."""


TIME = Metric("time", "Time", "s")
STANDARD_METRICS = {
    metric.name: metric
    for metric in (
        TIME,
        Metric("batch_time", "Batch time", "s"),
        Metric("cpu_time", "CPU time", "s"),
        Metric("bandwidth", "Bandwidth", "B/s", more_is_better=True),
        Metric("item_rate", "Item rate", "items/s", more_is_better=True),
        Metric("cycles", "Clock cycles", "cycles"),
    )
}
