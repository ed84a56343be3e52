"""What the stored formats share: their version, weights by name, and the migrations."""

import os
from pathlib import Path

FORMAT_VERSION = 4

FEWEST_CASES = 5
"""Whatever a model keeps of its training data rests on at least so many cases."""


def cache_folder() -> str:
    """Returns where what can be computed again is kept from one command to the next."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return os.path.expanduser(os.environ.get("NESTED_MIL_CACHE") or Path(home, "nested-mil"))
