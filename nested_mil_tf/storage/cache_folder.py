"""Where what can be computed again is kept from one command to the next."""

import os
from pathlib import Path


def cache_folder() -> str:
    """Returns NESTED_MIL_CACHE, or else the folder nested-mil in the user's cache."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return os.path.expanduser(os.environ.get("NESTED_MIL_CACHE") or Path(home, "nested-mil"))
