"""One error hierarchy: the service answers with these as problem documents, and the client raises them again."""


class BenchyardError(Exception):
    """A failure whose message names the cause and can be shown to the user as it is."""

    status = 500


class InvalidInputError(BenchyardError):
    """A file, field or setting is wrong, and sending it again will not help."""

    status = 422


class UnauthorizedError(BenchyardError):
    """The request needs a valid token."""

    status = 401


class ForbiddenError(BenchyardError):
    """The token's role does not allow this."""

    status = 403


class NotFoundError(BenchyardError):
    """An id or selector matches nothing that the caller may see."""

    status = 404


class ConflictError(BenchyardError):
    """The request no longer fits the state of what it names."""

    status = 409


class TooLargeError(BenchyardError):
    """An upload is past one of the limits."""

    status = 413


class UnavailableError(BenchyardError):
    """The server is unreachable, overloaded or out of space. Trying again later is safe."""

    status = 503

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def error_for_status(status: int, detail: str, retry_after: float | None = None) -> BenchyardError:
    if status in (408, 429, 502, 503, 504, 507):
        return UnavailableError(detail, retry_after)
    for kind in (UnauthorizedError, ForbiddenError, NotFoundError, ConflictError, TooLargeError):
        if kind.status == status:
            return kind(detail)
    return InvalidInputError(detail) if 400 <= status < 500 else BenchyardError(detail)
