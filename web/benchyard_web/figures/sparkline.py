"""A finding's sparkline, as SVG paths: a list of findings then needs no plotting library."""

from benchyard.wire.findings import Sparkline

_WIDTH, _HEIGHT, _MARGIN = 150, 48, 4


def sparkline(spark: Sparkline) -> tuple[str, str]:
    """The paths before and after the step; the second holds the step itself."""
    low, high = min(spark.values), max(spark.values)
    across = (_WIDTH - 2 * _MARGIN) / max(1, len(spark.values) - 1)
    down = (_HEIGHT - 2 * _MARGIN) / (high - low or 1)
    points = [
        f"{_MARGIN + at * across:.1f} {_MARGIN + (high - value) * down:.1f}" for at, value in enumerate(spark.values)
    ]
    before, after = points[: max(1, spark.step)], points[max(0, spark.step - 1) :]
    return "M" + "L".join(before), "M" + "L".join(after)
