"""Compares files with stored runs, history and project settings included, without storing them."""

from typing import IO

from benchyard.bundle.archives import Unpacker
from benchyard.bundle.files import FileSet
from benchyard.bundle.reader import read_run
from benchyard.comparison.answer import Draft, draft_answer
from benchyard.comparison.engine import Question, evaluate
from benchyard.comparison.local import LocalCatalog, local_side
from benchyard.errors import InvalidInputError
from benchyard.wire.comparisons import FilesCompareQuery
from benchyard_service.access.permissions import Access
from benchyard_service.compare.comparing import choose_sides, load_history
from benchyard_service.feature import Service
from benchyard_service.paging import parse_cursor
from benchyard_service.runs.bodies import unpack_body
from benchyard_service.runs.rosters import load_roster


def compare_unstored(
    service: Service, access: Access, query: FilesCompareQuery, body: IO[bytes], base_url: str
) -> Draft:
    if (query.ref is None) == (query.cmp is None) or query.job:
        raise InvalidInputError("Name either `ref` or `cmp`: the body stands for the other side.")
    with FileSet() as files:
        unpack_body(body, Unpacker(files, service.settings.limits))
        content = read_run(files, query.program_from, service.settings.limits)
    selector = query.ref or query.cmp
    with service.database.reading() as session:
        stored, _ = choose_sides(session, access, query.model_copy(update={"ref": selector, "cmp": selector}))
        builds = {(run.suite, run.config) for run in stored.runs}
        if len(builds) > 1:
            listed = ", ".join(sorted(f"{suite} ({config})" for suite, config in builds))
            raise InvalidInputError(f"{selector} has runs of {listed}. Say which `suite` and `config` the files are.")
        stored_side, project = stored.tables(session, base_url), stored.runs[-1].project
        catalog = LocalCatalog(load_roster(session, stored_side.series()).catalog, *builds.pop())
        files_side = local_side([catalog.table(query.name, content)])
        question = Question(
            ref=stored_side if query.ref else files_side,
            cmp=files_side if query.ref else stored_side,
            roster_of=catalog.roster,
            options=query,
            history=load_history(session, stored, [], query) if query.ref else (),
            settings=project.settings,
            notes=content.warnings,
        )
        drafted = draft_answer(evaluate(question), parse_cursor(query.cursor) or 0, query.limit)
    drafted.head.project = project.name
    return drafted
