"""The file formats that the service and the command both offer."""

from collections.abc import Callable
from typing import NamedTuple

from benchyard.reports.junit import render_junit
from benchyard.reports.markdown import render_markdown
from benchyard.reports.spreadsheet import render_csv
from benchyard.wire.comparisons import Comparison


class Format(NamedTuple):
    render: Callable[[Comparison], str]
    media_type: str
    suffix: str


FORMATS = {
    "json": Format(Comparison.model_dump_json, "application/json", ".json"),
    "md": Format(render_markdown, "text/markdown", ".md"),
    "csv": Format(render_csv, "text/csv", ".csv"),
    "junit": Format(render_junit, "application/xml", ".xml"),
}
