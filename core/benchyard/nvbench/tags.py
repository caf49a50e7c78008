"""NVBench's standard summaries, each of which has a field of its own."""

from typing import NamedTuple


class Standard(NamedTuple):
    field: str
    tag: str
    name: str
    hint: str

    @property
    def is_spread(self) -> bool:
        return self.field.endswith(("stdev", "iqr"))

    def tag_for(self, *, cpu_only: bool) -> str:
        return self.tag.replace("nv/cold/", "nv/cpu_only/") if cpu_only else self.tag


def _time_summaries(clock: str) -> list[Standard]:
    return [
        Standard(f"{clock}_{field}", f"nv/cold/time/{clock}/{path}", name.format(clock.upper()), hint)
        for field, path, name, hint in (
            ("mean", "mean", "Mean {} time", "duration"),
            ("stdev", "stdev/absolute", "{} time deviation", "duration"),
            ("relative_stdev", "stdev/relative", "Relative {} time deviation", "percentage"),
            ("min", "min", "Least {} time", "duration"),
            ("q1", "q1", "First quartile of {} time", "duration"),
            ("median", "median", "Median {} time", "duration"),
            ("q3", "q3", "Third quartile of {} time", "duration"),
            ("max", "max", "Greatest {} time", "duration"),
            ("iqr", "iqr/absolute", "{} time IQR", "duration"),
            ("relative_iqr", "iqr/relative", "Relative {} time IQR", "percentage"),
        )
    ]


STANDARD = (
    Standard("samples", "nv/cold/sample_size", "Samples", "sample_size"),
    Standard("walltime", "nv/cold/walltime", "Wall time", "duration"),
    *_time_summaries("gpu"),
    *_time_summaries("cpu"),
    Standard("item_rate", "nv/cold/bw/item_rate", "Item rate", "item_rate"),
    Standard("bandwidth", "nv/cold/bw/global/bytes_per_second", "Bandwidth", "byte_rate"),
    Standard("utilization", "nv/cold/bw/global/utilization", "Bandwidth utilisation", "percentage"),
    Standard("clock", "nv/cold/sm_clock_rate/mean", "SM clock", "frequency"),
    Standard("clock_scaling", "nv/cold/sm_clock_rate/scaling/percent", "SM clock scaling", "percentage"),
    Standard("batch_samples", "nv/batch/sample_size", "Batch samples", "sample_size"),
    Standard("batch_mean", "nv/batch/time/gpu/mean", "Batch time", "duration"),
    Standard("batch_walltime", "nv/batch/walltime", "Batch wall time", "duration"),
)
FIELDS = tuple(summary.field for summary in STANDARD)

POSITION_OF_TAG = {
    spelling: position
    for position, summary in enumerate(STANDARD)
    for tag in (summary.tag, summary.tag_for(cpu_only=True))
    # For three weeks of 2026 the IQR was called `ir`.
    for spelling in (tag, tag.replace("/iqr/", "/ir/"))
}
TIMES_HINT = "file/sample_times"
FREQUENCIES_HINT = "file/sample_freqs"
