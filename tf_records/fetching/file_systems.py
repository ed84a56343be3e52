"""One attempt at copying a file from the web or a bucket, and what its failure means."""

import importlib
import os
import re
import ssl
from collections.abc import Awaitable, Callable, Iterator
from enum import Enum, auto
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

from tf_records.addresses import Address
from tf_records.errors import InputError

SIDE_BY_SIDE = 32
"""How many files are fetched at once."""
_CONNECT_SECONDS = 5
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# With % among them, what is escaped already stays so.
_ALLOWED_IN_A_URL = "%/:?#[]@!$&'()*+,;=~"

Getter = Callable[[Address, str, Any], Awaitable[None]]
"""Streams the file at an address to a path, and tells an fsspec callback of each chunk."""


class Cause(Enum):
    """Where the fault lies."""

    FILE = auto()
    """The host has answered, and would answer the same again."""
    PASSING = auto()
    """The host was busy or silent, or broke off."""
    NO_CONNECTION = auto()


class Fault(NamedTuple):
    """Why an attempt failed."""

    reason: str
    """A few words for the user, which never quote the address."""
    cause: Cause = Cause.FILE
    wait: float = 0
    """The seconds that the host asked to be left alone for."""


def _web_getter() -> Callable[..., Awaitable[None]]:
    """Returns the getter for the web, which also takes a request's `headers`."""
    import aiohttp
    import yarl
    from fsspec.implementations.http import HTTPFileSystem

    class Web(HTTPFileSystem):
        def encode_url(self, address: Address) -> yarl.URL:
            """Only here are the secrets put back, so fsspec's log and errors never have them."""
            # A signature holds for one spelling, which yarl would otherwise tidy.
            return yarl.URL(quote(address.signed, _ALLOWED_IN_A_URL), encoded=True)

    timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
    session = {"timeout": timeout, "trust_env": True, "requote_redirect_url": False}
    web = Web(client_kwargs=session, skip_instance_cache=True)
    return lambda address, path, callback, **request: web._get_file(
        address, path, callback=callback, **request
    )


def _s3_getter() -> Getter:
    """Returns the getter for S3, with the retries of s3fs and botocore turned off."""
    import fsspec.config
    import s3fs

    config = fsspec.config.conf.get("s3", {}).get("config_kwargs", {}) | {
        "retries": {"total_max_attempts": 1},
        "connect_timeout": _CONNECT_SECONDS,
        "max_pool_connections": SIDE_BY_SIDE,
    }
    s3 = s3fs.S3FileSystem(config_kwargs=config, version_aware=True)
    s3.retries = 1

    async def get(address: Address, path: str, callback: Any) -> None:
        key = _bucket_and_key(address)
        await s3._get_file(key, path, callback=callback, max_concurrency=1)

    return get


def _gs_getter() -> Getter:
    """Returns the getter for Google Cloud Storage.

    gcsfs gives only the URL and the credentials, since its own downloads always retry for half a
    minute.
    """
    # Its telemetry would ask the cloud's metadata server what kind of machine this is.
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "true")
    from gcsfs.core import GCSFileSystem

    gs = GCSFileSystem()
    get_from_web = _web_getter()

    async def get(address: Address, path: str, callback: Any) -> None:
        headers: dict[str, str] = {}
        gs.credentials.apply(headers)
        url = Address(gs.url(_bucket_and_key(address)))
        await get_from_web(url, path, callback, headers=headers)

    return get


def _bucket_and_key(address: Address) -> str:
    """Returns the address without its scheme, and without a user part, which buckets don't use."""
    return re.sub(r"^[^/]*//([^/]*@)?", "", address.signed)


class _Scheme(NamedTuple):
    """How to fetch one kind of address, and what must be installed for it."""

    make_getter: Callable[[], Getter]
    package: str
    extra: str


SCHEMES = {
    "https": _Scheme(_web_getter, "aiohttp", "http"),
    "http": _Scheme(_web_getter, "aiohttp", "http"),
    "s3": _Scheme(_s3_getter, "s3fs", "s3"),
    "gs": _Scheme(_gs_getter, "gcsfs", "gs"),
}
"""All that is fetched. An address never reaches fsspec's own parser, which chains and globs."""


def getter_for(address: Address) -> Getter:
    """Returns the getter for the address's scheme, or raises an InputError that names its extra."""
    scheme = SCHEMES[address.scheme]
    try:
        importlib.import_module(scheme.package)
        return scheme.make_getter()
    except ImportError as error:
        raise InputError(
            f"Fetching {address} needs {error.name or scheme.package}. Install it with: "
            f"pip install 'nested-mil[{scheme.extra}]'"
        ) from error


def fault_in(error: Exception, address: Address) -> Fault:
    """Returns what a getter's error means. Raises if the trouble is on this machine's side."""
    import aiohttp

    errors = list(_with_causes(error))

    def has(*types: type) -> bool:
        return any(isinstance(found, types) for found in errors)

    if has(aiohttp.TooManyRedirects, aiohttp.RedirectClientError):
        return Fault("redirected in a circle, or off the web")
    if fault := next(filter(None, map(_fault_in_reply, errors)), None):
        return fault
    if has(ssl.SSLCertVerificationError):
        raise ConnectionError(
            f"The certificate of {address.host} can't be verified. If your organisation signed "
            "it, name its own certificate in the environment variable SSL_CERT_FILE."
        )
    if has(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        return Fault("no connection", Cause.NO_CONNECTION)
    if has(TimeoutError):
        return Fault("timed out", Cause.PASSING)
    if has(aiohttp.InvalidURL, UnicodeError):
        return Fault("not a valid address")
    if has(aiohttp.ClientError):
        return Fault("connection broken", Cause.PASSING)
    # fsspec raises this for a 404, and unlike the operating system gives it no number.
    if isinstance(error, FileNotFoundError) and error.errno is None:
        return Fault("not found")
    if isinstance(error, ValueError) or type(error).__name__ == "ParamValidationError":
        return Fault("not a valid address")
    if isinstance(error, OSError):
        raise OSError(f"{address} can't be copied to the temporary folder: {error.strerror}.")
    raise InputError(
        f"{address} can't be fetched ({error}). Check the credentials for {address.host}. For a "
        "public bucket, set FSSPEC_S3_ANON=true or FSSPEC_GS_TOKEN=anon."
    )


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, and those of the libraries beneath that led to it."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _fault_in_reply(error: Any) -> Fault | None:
    """Returns the fault that an HTTP status states, if aiohttp's or botocore's error has one."""
    if isinstance(response := getattr(error, "response", None), dict):
        reply = response.get("ResponseMetadata", {})
        status, headers = reply.get("HTTPStatusCode"), reply.get("HTTPHeaders")
    else:
        status, headers = getattr(error, "status", None), getattr(error, "headers", None)
    if not status:
        return None
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return Fault("not found")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Fault("forbidden")
    if status not in _PASSING_STATUSES:
        return Fault(f"refused (HTTP {status})")
    asked = (headers or {}).get("retry-after", "")
    wait = int(asked) if asked.isdecimal() else 0
    return Fault(f"unavailable (HTTP {status})", Cause.PASSING, wait)
