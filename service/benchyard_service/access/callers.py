"""Identifies a request's caller. Each route takes one of the `Can...` parameters, which OpenAPI then lists."""

from typing import Annotated, Any

from fastapi import Depends, Request, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer, SecurityScopes
from sqlalchemy import select
from sqlalchemy.orm import Session

from benchyard.errors import ForbiddenError, UnauthorizedError
from benchyard_service.access.origins import is_from_this_machine, is_own_page
from benchyard_service.access.permissions import GRANTS, Access, Permission
from benchyard_service.access.tables import TokenRow
from benchyard_service.access.tokens import any_token_exists, check_token, token_of_browser_session
from benchyard_service.feature import CurrentService
from benchyard_service.projects.tables import ProjectRow
from benchyard_service.settings import Settings

SESSION_COOKIE = "benchyard_session"
FIRST_TOKEN_ADVICE = "Make the first one on the server's machine: bench-server token create --role admin NAME"
ANONYMOUS = Access("anonymous", None)
LOCAL_USER = Access("local user", "admin")

_bearer = HTTPBearer(
    scheme_name="token", description="Each route lists the least role that it needs. Admin has all.", auto_error=False
)


def identify(request: Request, session: Session, settings: Settings) -> Access:
    if header := request.headers.get("authorization"):
        scheme, _, secret = header.partition(" ")
        # `curl -H "Authorization: Bearer $TOKEN"` with the variable unset sends no secret.
        if scheme.lower() == "bearer" and secret.strip():
            return access_of(check_token(session, secret.strip()))
    cookie = request.cookies.get(SESSION_COOKIE)
    if cookie and (token := token_of_browser_session(session, cookie)):
        if request.method not in ("GET", "HEAD") and not is_own_page(request, settings):
            raise ForbiddenError("A signed-in browser may change things only from Benchyard's own pages.")
        return access_of(token)
    return LOCAL_USER if is_from_this_machine(request, settings) and not any_token_exists(session) else ANONYMOUS


def access_of(token: TokenRow) -> Access:
    return Access(token.name, token.role, token.id, token.project_id, token.project.name if token.project else None)


def _authorize(
    request: Request,
    needed: SecurityScopes,
    service: CurrentService,
    _documented: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> Access:
    permission = Permission(needed.scopes[0])
    with service.database.reading() as session:
        access = identify(request, session, service.settings)
        if access.role is None and not (permission is Permission.READ and _any_project_is_public(session)):
            if any_token_exists(session):
                raise UnauthorizedError("This needs a token: sign in, or set BENCHYARD_TOKEN.")
            raise UnauthorizedError(f"This needs a token, and the server has none yet. {FIRST_TOKEN_ADVICE}")
    if not access.allows(permission):
        roles = " or ".join(role for role, granted in GRANTS.items() if role and permission in granted)
        raise ForbiddenError(f"This needs a token with the role {roles}; yours has {access.role}.")
    request.state.access = access
    return access


def _any_project_is_public(session: Session) -> bool:
    return session.scalar(select(ProjectRow.id).where(ProjectRow.public).limit(1)) is not None


def _needs(permission: Permission) -> Any:
    return Security(_authorize, scopes=[permission.value])


CanRead = Annotated[Access, _needs(Permission.READ)]
CanUpload = Annotated[Access, _needs(Permission.UPLOAD)]
CanWork = Annotated[Access, _needs(Permission.WORK)]
CanMaintain = Annotated[Access, _needs(Permission.MAINTAIN)]
CanAdminister = Annotated[Access, _needs(Permission.ADMINISTER)]
