"""What the name of a folder, list or annotation file says: a split, a kind of file, or nothing."""

import re
from collections.abc import Iterable
from functools import lru_cache

from tf_records.bag import Split
from tf_records.sources.names import SPLIT_SPELLINGS

_SPLIT_WORDS: dict[str, Split] = {**SPLIT_SPELLINGS, "trainval": "train"}
_CONTAINER = r"(?:jpeg)?images?|imgs?|photos?|pictures|data|annotations?|ann|labels?|xmls?"
# A word or a year that adds nothing to a split's name, as in train_images, test_set and val2017.
_FILLER = rf"(?:{_CONTAINER}|(?:data)?set|split|(?:19|20)\d\d)"
_SPLIT_NAME = re.compile(rf"{_FILLER}?(?P<word>{'|'.join(_SPLIT_WORDS)}){_FILLER}*")


@lru_cache(maxsize=4096)
def is_container(name: str) -> bool:
    """Whether a folder's name only says what kind of file it holds, as `images` does."""
    return re.fullmatch(_CONTAINER, name.casefold()) is not None


@lru_cache(maxsize=4096)
def split_named(name: str) -> Split | None:
    """Returns the split of a name that says nothing else: `Train`, `hold-out`, `val2017`."""
    match = _SPLIT_NAME.fullmatch(re.sub(r"[\s_.-]", "", name.casefold()))
    return _SPLIT_WORDS[match["word"]] if match else None


def split_mentioned(name: str) -> Split | None:
    """Returns the first split in a name that may say more: `seg_train`, `test-dev2017`."""
    if split := split_named(name):
        return split
    for word in re.findall("[a-z]+", name.casefold()):
        if word in _SPLIT_WORDS:
            return _SPLIT_WORDS[word]
    return None


def split_of_folders(path: Iterable[str]) -> Split | None:
    """Returns the split of the outermost folder on a path that is named as one."""
    for name in path:
        if split := split_named(name):
            return split
    return None


def splits_among(folder_names: Iterable[str]) -> dict[str, Split]:
    """Returns each folder's split if the folders of one level are splits, and otherwise nothing.

    One such name proves nothing, since `train` and `valid` may also be classes. The folders are
    splits if every one is named as a split; or if each mentions a different split, as seg_train and
    seg_test do; or if at least half are named as splits, and not all as the same one. In that last
    case the other folders are missing from the result.
    """
    names = set(folder_names)
    named = {name: split for name in names if (split := split_named(name))}
    if len(named) == len(names):
        return named

    # Numbered folders, such as train_01, are cases.
    unnumbered = [name for name in names if not re.search(r"\d", name)]
    mentioned = {name: split for name in unnumbered if (split := split_mentioned(name))}
    if len(names) > 1 and len(set(mentioned.values())) == len(names):
        return mentioned

    if len(set(named.values())) > 1 and len(named) >= len(names) / 2:
        return named
    return {}
