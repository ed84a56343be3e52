"""The flags of `serve`, apart from those that choose the model."""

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

# A name or an IPv4 address, or an IPv6 address in brackets.
_HOST_NAME = re.compile(r"[\w.-]+|\[[\da-fA-F:]+\]")


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """Says where the server listens, who may use it, and how much it takes on."""

    host: str = flag(
        "The address to listen on; 0.0.0.0 lets other machines in, and needs a token.", "127.0.0.1"
    )
    port: int = flag("The port to listen on; 0 for any free one.", 8000, least=0, below=2**16)
    token: str | None = flag(
        f"Require the header `Authorization: Bearer TOKEN`. {TOKEN_VARIABLE} gives it unseen.", None
    )
    allowed_hosts: Sequence[str] = flag(
        "Names by which it is reached besides localhost, such as a proxy's. Others are refused.", ()
    )
    max_request_mb: float = flag("A larger request is refused.", 100.0, least=0.001)
    max_queue: int = flag("With this many cases in progress, more are refused.", 32, least=1)
    memory: str | None = flag(MEMORY_HELP, None)
    spot_share: float = flag(SPOT_SHARE_HELP, SPOT_SHARE)

    def __post_init__(self) -> None:
        check_flags(self)
        checked_spot_share(self.spot_share)
        for name in self.allowed_hosts:
            if not _HOST_NAME.fullmatch(name):
                raise InputError(
                    f"--allowed_hosts={name} is not a host's name. Give each in full, with no "
                    "scheme or port, such as models.example.com."
                )
