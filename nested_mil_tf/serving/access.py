"""Who may use the server: the token, and the names and web pages that a request may come by."""

import ipaddress
import os
import re
import secrets
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from nested_mil_tf.serving.options import TOKEN_VARIABLE, ServerOptions
from tf_records.errors import InputError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


def checked_token(options: ServerOptions) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE) if options.token is None else options.token
    if token is not None and not (token.isascii() and token.split() == [token]):
        raise InputError("The token is empty, or has spaces or accents. Give a long, plain one.")
    if token is None and not _is_loopback(options.host):
        raise InputError(
            f"--host={options.host} lets other machines in, so it needs a token. Set "
            f"{TOKEN_VARIABLE} or give --token, or use --host=127.0.0.1."
        )
    return token


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def refuse_web_pages(app: FastAPI, options: ServerOptions) -> None:
    """A page may post a form anywhere, which `Origin` tells. Or it may point its own name at this
    machine, which only `Host` tells."""
    app.add_middleware(_OwnOrigin, allowed_hosts=options.allowed_hosts)
    # Beyond loopback the server can't know its names unless it is told, and the token guards it.
    if options.allowed_hosts or _is_loopback(options.host):
        names = [*_LOOPBACK_NAMES, in_url(options.host), *options.allowed_hosts]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=names, www_redirect=False)


class _OwnOrigin:
    def __init__(self, app: ASGIApp, allowed_hosts: Sequence[str]) -> None:
        self._app, self._allowed = app, {name.lower() for name in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, headers = self._app, Headers(raw=scope.get("headers", []))
        if origin := headers.get("origin"):
            site = origin.lower().rpartition("://")[2]
            is_own = site == headers.get("host", "").lower()
            if not is_own and re.sub(r":\d+$", "", site) not in self._allowed:
                app = JSONResponse({"detail": f"Pages from {origin} may not use this server."}, 403)
        await app(scope, receive, send)


def token_check(token: str) -> Any:
    bearer = Depends(HTTPBearer(auto_error=False))

    async def check(given: Annotated[HTTPAuthorizationCredentials | None, bearer]) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            message = "Send the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    return check
