"""The route that takes a run."""

import tempfile
from typing import IO, Annotated
from urllib.parse import urlencode

import anyio.to_thread
from fastapi import APIRouter, Query, Request, Response
from sqlalchemy.orm import Session

from benchyard.wire.uploads import UploadFields, UploadReceipt
from benchyard_service.access.callers import CanUpload
from benchyard_service.compare.baseline import find_baseline, run_before
from benchyard_service.feature import BaseUrl, CurrentService
from benchyard_service.guards import UPLOAD_PATH
from benchyard_service.runs.admission import Admission
from benchyard_service.runs.describing import run_url
from benchyard_service.runs.storing import store_upload
from benchyard_service.runs.tables import RunDetailRow, RunRow

router = APIRouter(tags=["runs"])

_BYTES = {"schema": {"type": "string", "format": "binary"}}
_BODY = {
    "required": True,
    "description": "An NVBench JSON file, an archive of JSON files with their sidecars, or a multipart form of those.",
    "content": {"application/octet-stream": _BYTES},
}
_WRITE_BYTES = 4 << 20


@router.post(
    UPLOAD_PATH,
    status_code=201,
    responses={200: {"model": UploadReceipt, "description": "The same files and fields were stored before"}},
    openapi_extra={"requestBody": _BODY},
)
async def upload_run(
    fields: Annotated[UploadFields, Query()],
    request: Request,
    response: Response,
    service: CurrentService,
    access: CanUpload,
    base_url: BaseUrl,
) -> UploadReceipt:
    """Stores one run, whole or not at all. The packing is recognised by content, and a retry is harmless."""
    access.check_writes_to(fields.project)

    def store(body: IO[bytes]) -> UploadReceipt:
        run, is_new = store_upload(service, access, body, fields)
        response.status_code = 201 if is_new else 200
        with service.database.reading() as session:
            return _receipt(session, run, base_url)

    admission: Admission = request.app.state.admission
    with admission.admitted(), tempfile.TemporaryFile() as body:
        await _receive(request, body)
        return await anyio.to_thread.run_sync(store, body, limiter=admission.workers)


async def _receive(request: Request, body: IO[bytes]) -> None:
    pending = bytearray()
    async for chunk in request.stream():
        pending += chunk
        if len(pending) >= _WRITE_BYTES or not chunk:
            await anyio.to_thread.run_sync(body.write, pending)
            pending = bytearray()


def _receipt(session: Session, run: RunRow, base_url: str) -> UploadReceipt:
    def link(**sides: str) -> str:
        return f"{base_url}/compare?{urlencode(sides)}"

    previous = run_before(session, run)
    return UploadReceipt(
        id=run.public_id,
        url=run_url(run, base_url),
        states=run.states,
        warnings=session.get_one(RunDetailRow, run.id).warnings,
        compare_url=link(cmp=run.public_id) if find_baseline(session, [run]).runs else None,
        previous_url=link(ref=previous.public_id, cmp=run.public_id) if previous else None,
    )
