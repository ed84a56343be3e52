"""The error for mistakes that the user can mend, and a way to list names in its message."""

from collections.abc import Iterable

from tf_records.addresses import without_secrets

_SHOWN_CHARACTERS = 80


class InputError(ValueError):
    """Bad data or settings. The message names the place, the value and the remedy."""

    def __init__(self, message: object = "") -> None:
        # A message may quote any cell or flag, and so a signed address.
        super().__init__(without_secrets(str(message)))


def listing(names: Iterable[object], most: int = 8) -> str:
    """Returns the first `most` names for a message, as in `'dent', 'rust' and 3 more`."""
    quoted = [repr(without_secrets(str(name))[:_SHOWN_CHARACTERS]) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
