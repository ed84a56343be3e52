"""Decides who may use the server: by the token, and by a request's host and origin."""

import ipaddress
import os
import re
import secrets
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from nested_mil_tf.serving.options import TOKEN_VARIABLE, AccessOptions
from tf_records.errors import InputError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_PORT_SUFFIX = re.compile(r":\d+$")


def checked_token(options: AccessOptions) -> str | None:
    """Returns the token from the flag, or else the environment, or None if neither has one.

    Raises an InputError if a header could not carry it, or if there is none and other machines
    could reach the server.
    """
    token = options.token
    if token is None:
        token = os.environ.get(TOKEN_VARIABLE)
    if token is None:
        if not _is_loopback(options.host):
            raise InputError(
                f"--host={options.host} lets other machines in, so it needs a token. Set "
                f"{TOKEN_VARIABLE} or give --token, or use --host=127.0.0.1."
            )
        return None
    is_one_word = token.split() == [token]
    if not (is_one_word and token.isascii()):
        raise InputError("The token is empty, or has spaces or accents. Give a long, plain one.")
    return token


def make_token_check(token: str) -> Callable[..., Awaitable[None]]:
    """Returns a FastAPI dependency that refuses a request without this bearer token."""
    bearer = Depends(HTTPBearer(auto_error=False))

    async def check_token(given: Annotated[HTTPAuthorizationCredentials | None, bearer]) -> None:
        """Compares in constant time, so that the delay of a refusal tells nothing of the token."""
        if given is None or not secrets.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED,
                "Send the header `Authorization: Bearer TOKEN`.",
                headers={"WWW-Authenticate": "Bearer"},
            )

    return check_token


def refuse_web_pages(app: FastAPI, options: AccessOptions) -> None:
    """Makes the app refuse what another site's page sends through the user's browser.

    A page may post a form to any address (cross-site request forgery), which the `Origin` header
    shows. Or it may point its site's name at this machine (DNS rebinding), which only the `Host`
    header shows.
    """
    app.add_middleware(_SameOriginMiddleware, allowed_hosts=options.allowed_hosts)
    # Beyond loopback the server can't know its names unless it is told, and the token guards it.
    if options.allowed_hosts or _is_loopback(options.host):
        names = [*_LOOPBACK_NAMES, host_in_url(options.host), *options.allowed_hosts]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=names, www_redirect=False)


def host_in_url(host: str) -> str:
    """Returns the host as a URL spells it, which puts an IPv6 address in brackets."""
    return f"[{host}]" if ":" in host else host


def _is_loopback(host: str) -> bool:
    """Whether only this machine can reach a server that listens on `host`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class _SameOriginMiddleware:
    """Refuses a request from a web page, unless this server or an allowed host gave the page."""

    def __init__(self, app: ASGIApp, allowed_hosts: Sequence[str]) -> None:
        self._app = app
        self._allowed_hosts = {name.lower() for name in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Passes the request on to the app, or replies with 403. Only browsers send an origin."""
        headers = Headers(raw=scope.get("headers", []))
        origin = headers.get("origin")
        if origin and not self._is_trusted(origin, headers.get("host", "")):
            detail = f"Pages from {origin} may not use this server."
            refusal = JSONResponse({"detail": detail}, HTTPStatus.FORBIDDEN)
            await refusal(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _is_trusted(self, origin: str, requested_host: str) -> bool:
        """Whether `origin` is the very host and port that was asked, or an allowed host."""
        _scheme, _, host_and_port = origin.lower().rpartition("://")
        if host_and_port == requested_host.lower():
            return True
        return _PORT_SUFFIX.sub("", host_and_port) in self._allowed_hosts
