"""Checks the token before routing, so that no route can be left open by mistake."""

import base64
from http import HTTPStatus

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tflo.reactor.server.access import TokenRole, Tokens
from tflo.reactor.server.refusals import Refusal, forbidden

_PAGES = ("/docs", "/openapi.json")
"""Only these take a password, since a browser sends it again whichever site makes the request."""


def _token(scope: Scope) -> bytes:
    header: bytes = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, value = header.partition(b" ")
    if scheme.lower() == b"basic" and scope["path"] in _PAGES:
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else b""


class TokenGuard:
    """Middleware that refuses a request without a valid token, and a change by the read token.

    A WebSocket's route finds the token's role in its scope, and checks that itself.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (scope["type"], scope["path"]) == ("http", "/healthz"):
            await self._app(scope, receive, send)
            return
        role = scope["tflo.role"] = self._tokens.role_of(_token(scope))
        answer = self._app
        if role is None:
            detail = "This needs a valid token, in the header 'Authorization: Bearer TOKEN'."
            refusal = Refusal(HTTPStatus.UNAUTHORIZED, "unauthorized", detail)
            scheme = "Basic" if scope["path"] in _PAGES else "Bearer"
            challenge = {"WWW-Authenticate": f'{scheme} realm="tflo"'}
            answer = JSONResponse(refusal.view(), refusal.status, challenge)
        elif role is TokenRole.Read and scope.get("method", "GET") not in ("GET", "HEAD"):
            answer = JSONResponse(forbidden().view(), HTTPStatus.FORBIDDEN)
        await answer(scope, receive, send)
