"""What the name of a folder, list or annotation file says: a split, a kind of file, or nothing."""

import re
from collections.abc import Iterable
from functools import lru_cache

from tf_records.bag import Split
from tf_records.sources.names import SPLIT_SPELLINGS

_SPLITS: dict[str, Split] = {**SPLIT_SPELLINGS, "trainval": "train"}
_CONTAINER = r"(?:jpeg)?images?|imgs?|photos?|pictures|data|annotations?|ann|labels?|xmls?"
_FILLER = rf"(?:{_CONTAINER}|(?:data)?set|split|(?:19|20)\d\d)"
_PLAIN_SPLIT = re.compile(rf"{_FILLER}?({'|'.join(_SPLITS)}){_FILLER}*")


@lru_cache(maxsize=4096)
def is_container(name: str) -> bool:
    """Whether it only says what kind of file a folder holds, as `images` and `Annotations` do."""
    return re.fullmatch(_CONTAINER, name.casefold()) is not None


@lru_cache(maxsize=4096)
def split_named(name: str) -> Split | None:
    """The split of a name that says nothing else: `Train`, `test_set`, `hold-out`, `val2017`."""
    match = _PLAIN_SPLIT.fullmatch(re.sub(r"[\s_.-]", "", name.casefold()))
    return _SPLITS[match[1]] if match else None


def split_mentioned(name: str) -> Split | None:
    """The split of a name that may say more: `seg_train`, `test-dev2017`."""
    words = re.findall("[a-z]+", name.casefold())
    return split_named(name) or next((_SPLITS[word] for word in words if word in _SPLITS), None)


def split_of_folders(names: Iterable[str]) -> Split | None:
    """That of the outermost folder which is named as a split."""
    return next(filter(None, map(split_named, names)), None)


def splits_among(names: Iterable[str]) -> dict[str, Split]:
    """The split of each folder, if the folders of one level are splits; any others get none.

    One such name proves nothing, since `train` and `valid` are also classes.
    """
    names = set(names)
    named = {name: split for name in names if (split := split_named(name))}
    if len(named) == len(names):
        return named
    # Numbered folders, such as train_01, are cases.
    unnumbered = [name for name in names if not re.search(r"\d", name)]
    mentioned = {name: split for name in unnumbered if (split := split_mentioned(name))}
    if len(names) == len(set(mentioned.values())) > 1:
        return mentioned
    return named if len(set(named.values())) > 1 and 2 * len(named) >= len(names) else {}
