"""Addresses such as https://host/a.jpg, and how to show them without the secrets they may hold."""

import hashlib
import posixpath
import re
from typing import Any, Self
from urllib.parse import quote

SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{1,30}"
_WEB_SCHEMES = ("http", "https")

_PARTS = re.compile(
    rf"(?P<scheme>{SCHEME})://(?P<user>[^/?#]*@)?(?P<host>[^/?#]*)"
    r"(?P<path>[^?]*)\??(?P<query>.*)",
    re.DOTALL,
)
# An address ends at a space, a closing quotation mark, or a separator before the next address.
_IN_TEXT = re.compile(rf"\b{SCHEME}://(?:(?![|;,]{SCHEME}://|'\W|'$)[^\s\"])+")
# The parameters with which S3, Google Cloud, CloudFront, Azure and others sign an address.
_SIGNING = re.compile(
    r"(x-(amz|goog|oss)-[^=]*|[a-z]*access(key)?id|key-pair-id|policy|signature|sig|expires|hmac"
    r"|s[eprstv]|spr|sip|srt|sk[a-z]{1,3}|(access|auth)_?token|api_?key)=",
    re.IGNORECASE,
)
_DIGEST = re.compile(r"~[0-9a-f]{8}")


class Address(str):
    """A file's address. As text it has no secret, so that it is safe to show and to store.

    The text has no user part and no signature, and so stays the same when the address is signed
    anew. Any other query becomes a digest, since it may say which file is meant: /photo?id=7.

    Attributes:
        signed: The address as it was given, to fetch the file with.
        is_repeated: Whether its table names it more than once.
        copy: The fetched file, if that is kept to be read again.
    """

    signed: str
    is_repeated = False
    copy: Any = None

    def __new__(cls, signed: str) -> Self:
        address = super().__new__(cls, _shown(signed))
        address.signed = signed
        return address

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the copy behind, since another machine could not open it."""
        return Address, (self.signed,), {"is_repeated": self.is_repeated}

    @property
    def scheme(self) -> str:
        return self.partition("://")[0]

    @property
    def host(self) -> str:
        """Returns the scheme with the host or bucket: https://example.org."""
        return f"{self.scheme}://{_parts(self)['host']}"

    @property
    def file_name(self) -> str:
        return re.split(r"[/\\]", _parts(self)["path"])[-1]

    def beside(self, typed_path: str) -> "Address":
        """Returns the address of a file that the table at this address names by its path.

        It is always on the same host or bucket. The table's own query is not passed on.
        """
        parts = _parts(self.signed)
        query = ""
        path = typed_path.replace("\\", "/")
        if self.scheme in _WEB_SCHEMES:
            path, mark, query = path.partition("?")
            path, query = quote(path), mark + query
        folder = posixpath.dirname(parts["path"])
        path = posixpath.normpath(posixpath.join("/", folder, path)).lstrip("/")
        return Address(f"{self.scheme}://{parts['user'] or ''}{parts['host']}/{path}{query}")


def is_address(text: object) -> bool:
    """Whether it starts with a scheme such as https://, be that one which can be fetched or not."""
    return isinstance(text, str) and "://" in text and bool(_PARTS.match(text))


def as_address(given: Any) -> Any:
    """Returns text that is an address as an `Address`, and anything else as it is."""
    return Address(given) if is_address(given) and not isinstance(given, Address) else given


def without_query(path: str) -> str:
    """Returns an address up to the end of its file's name, and any other path as it is."""
    return path.partition("?")[0] if is_address(path) else path


def without_secrets(text: str) -> str:
    """Returns the text with each address in it as `Address` shows it."""
    return _IN_TEXT.sub(lambda found: _shown(found[0]), text) if "://" in text else text


def without_signatures(text: str) -> str:
    """Does `without_secrets` for signed addresses alone, so that a plain link still works."""

    def shown_if_signed(found: re.Match[str]) -> str:
        parts = _parts(found[0])
        is_signed = parts["user"] or any(_signs(item, parts) for item in parts["query"].split("&"))
        return _shown(found[0]) if is_signed else found[0]

    return _IN_TEXT.sub(shown_if_signed, text) if "://" in text else text


def _parts(address: str) -> re.Match[str]:
    """Takes an address apart. A # starts a fragment on the web, but is part of a bucket's key."""
    if address.partition("://")[0].lower() in _WEB_SCHEMES:
        address = address.partition("#")[0]
    parts = _PARTS.match(address)
    assert parts
    return parts


def _signs(parameter: str, parts: re.Match[str]) -> bool:
    """Whether a parameter grants access. Without a file's name, a token may say what is meant."""
    names_a_file = "." in posixpath.basename(parts["path"])
    return bool(_SIGNING.match(parameter)) or (names_a_file and parameter.startswith("token="))


def _shown(address: str) -> str:
    """Returns the text of an `Address`. Such a text comes back as it is."""
    parts = _parts(address)
    shown = f"{parts['scheme'].lower()}://{parts['host']}{parts['path']}"
    query = "&".join(item for item in parts["query"].split("&") if not _signs(item, parts))
    if query and not _DIGEST.match(query):
        query = "~" + hashlib.sha256(ascii(query).encode()).hexdigest()[:8]
    return f"{shown}?{query}" if query else shown
