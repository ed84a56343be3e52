"""The flags of `review`, and those of `serve` apart from the ones that choose the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nested_mil_tf.prediction.model_choice import (
    MEMORY_HELP,
    SPOT_SHARE,
    SPOT_SHARE_HELP,
    checked_spot_share,
)
from nested_mil_tf.settings import check_flags, flag
from tf_records.errors import InputError

TOKEN_VARIABLE = "NESTED_MIL_TOKEN"
"""The environment variable for the token. Unlike --token, it does not show in the process list."""

_PORT_HELP = "The port to listen on; 0 for any free one."
# A name or an IPv4 address, or an IPv6 address in brackets.
_HOST_NAME = re.compile(r"[\w.-]+|\[[\da-fA-F:]+\]")


@dataclass(frozen=True, kw_only=True)
class AccessOptions:
    """Says where a server listens, and who may use it."""

    host: str = flag(
        "The address to listen on; 0.0.0.0 lets other machines in, and needs a token.", "127.0.0.1"
    )
    port: int = flag(_PORT_HELP, 8000, least=0, below=2**16)
    token: str | None = flag(
        f"Require the header `Authorization: Bearer TOKEN`. {TOKEN_VARIABLE} gives it unseen.", None
    )
    allowed_hosts: Sequence[str] = flag(
        "Names by which it is reached besides localhost, such as a proxy's. Others are refused.", ()
    )

    def __post_init__(self) -> None:
        check_flags(self)
        for name in self.allowed_hosts:
            if not _HOST_NAME.fullmatch(name):
                raise InputError(
                    f"--allowed_hosts={name} is not a host's name. Give each in full, with no "
                    "scheme or port, such as models.example.com."
                )


@dataclass(frozen=True, kw_only=True)
class ServerOptions(AccessOptions):
    """Says also how much `serve` takes on, and what it keeps."""

    max_request_mb: float = flag("A larger request is refused.", 100.0, least=0.001)
    max_queue: int = flag("With this many cases in progress, more are refused.", 32, least=1)
    memory: str | None = flag(MEMORY_HELP, None)
    spot_share: float = flag(SPOT_SHARE_HELP, SPOT_SHARE)

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_spot_share(self.spot_share)


@dataclass(frozen=True, kw_only=True)
class ReviewOptions(AccessOptions):
    """Says also which queue `review` serves. Its usual port lets it run beside `serve`."""

    port: int = flag(_PORT_HELP, 8001, least=0, below=2**16)
    memory: str = flag("The folder that `predict` or `serve` is given as --memory. Required.", "")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.memory:
            raise InputError("--memory is needed. See `nested-mil review --help`.")
