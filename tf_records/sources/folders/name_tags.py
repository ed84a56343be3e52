"""Takes photos' views from their file names, as in kitchen.jpg, front_2.jpg and 0007_front.jpg.

A photo's tag is the name of its view, which the code calls a sub-bag.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tf_records.addresses import without_query
from tf_records.bag import (
    ANNOTATED_TARGET,
    ONLY_SUB_BAG,
    UNTAGGED_SUB_BAG,
    Bag,
    Photo,
    Source,
)
from tf_records.errors import listing
from tf_records.sources.manifests.path_cells import PHOTO_EXTENSION
from tf_records.tables.cells import compose_accents

Words = tuple[str, ...]
"""The runs of letters and the runs of digits in a name, in lower case."""

# The sub-bags that a photo is in when its source gave it no view.
_NO_VIEW = (ONLY_SUB_BAG, UNTAGGED_SUB_BAG)
# What cameras, apps and people put in any photo's name.
_STOP_WORD = re.compile(
    r"img|image|dsc[fn]?|dcim|pxl|mvimg|gopr|dji|photo|foto|pic|picture|bild|imagen|screenshot|"
    r"whatsapp|whats|app|scan|file|frame|shot|view|cam|camera|copy|edited|final|original|scaled|"
    r"small|large|thumb|thumbnail|hdr|jpe?g|png|case|train|test|val|valid|[a-z]{1,2}"
)
_MOST_VIEWS = 24
_FEWEST_CASES_OF_A_VIEW = 2
_LEAST_SHARE_OF_CASES_OF_A_VIEW = 0.05
# A word names a class if this share of the cases with it in a file name have it in a label.
_SHARE_IN_LABEL_OF_A_CLASS_WORD = 0.9


class _PhotoKey(NamedTuple):
    """Identifies one photo of a source."""

    bag_id: str
    name: str


def with_name_tags(source: Source, views: Sequence[str] | None) -> Source:
    """Returns the source with a view for each untagged photo whose file name gives one.

    Args:
        source: Cases of photos.
        views: The only views to look for, such as a model's. None stands for those that the
            source's other photos have, or if there are none, for words that recur in the names.
    """
    bags = list(source.bags)
    words_by_photo: dict[_PhotoKey, Words] = {}
    stated_views = set()
    for bag in bags:
        for photo in bag.photos:
            if photo.sub_bag in _NO_VIEW:
                words_by_photo[_PhotoKey(bag.id, photo.name)] = _file_name_words(photo.name, bag.id)
            else:
                stated_views.add(photo.sub_bag)

    if views is not None:
        tags = _match_views(words_by_photo, set(views) - set(_NO_VIEW))
    elif stated_views:
        tags = _match_views(words_by_photo, stated_views)
    else:
        tags = _discover_views(words_by_photo, bags)
    if not tags:
        return source

    note = (
        f"Of {len(words_by_photo):,} photos with no view, {len(tags):,} take theirs from their "
        f"names: {listing(sorted(set(tags.values())), _MOST_VIEWS)}. --ignore_file_names turns "
        "that off."
    )
    tagged_bags = [_with_tags(bag, tags) for bag in bags]
    return replace(source, bags=tagged_bags, notes=(*source.notes, note))


def _with_tags(bag: Bag, tags: Mapping[_PhotoKey, str]) -> Bag:
    """Returns the bag with each photo that had no view moved to its tag, or else to `untagged`."""
    photos: list[Photo] = []
    for photo in bag.photos:
        if photo.sub_bag in _NO_VIEW:
            tag = tags.get(_PhotoKey(bag.id, photo.name), UNTAGGED_SUB_BAG)
            photo = replace(photo, sub_bag=tag)
        photos.append(photo)
    return replace(bag, photos=tuple(photos))


def _split_into_words(text: str) -> Words:
    """Returns ("front", "left", "2") for `frontLeft_2`."""
    spaced = re.sub("([a-z])([A-Z])", r"\1 \2", text)
    return tuple(re.findall(r"[^\W\d_]+|\d+", compose_accents(spaced.casefold())))


def _file_name_words(path: str, bag_id: str) -> Words:
    """Returns the words of a file's name, without its extension or the case's id at its start."""
    file_name = re.split(r"[/\\]", without_query(path))[-1]
    stem = PHOTO_EXTENSION.sub("", file_name)
    after_id = stem.removeprefix(bag_id)
    # The id `car` is not removed from carpet.jpg.
    cuts_a_word = after_id[:1].isalnum()
    return _split_into_words(stem if cuts_a_word else after_id)


def _match_views(
    words_by_photo: Mapping[_PhotoKey, Words], views: Iterable[str]
) -> dict[_PhotoKey, str]:
    """Returns the view of each photo whose name holds one of the `views`."""
    view_by_words = {_split_into_words(view): view for view in views}
    tags = {}
    for photo, words in words_by_photo.items():
        if view := _longest_view_in(words, view_by_words):
            tags[photo] = view
    return tags


def _longest_view_in(words: Words, view_by_words: Mapping[Words, str]) -> str | None:
    """Returns the view that matches the longest run of `words`, or None if two tie or none does."""
    for length in range(len(words), 0, -1):
        matches = set()
        for start in range(len(words) - length + 1):
            run = words[start : start + length]
            view = view_by_words.get(run)
            # A view called 1 or b would be found in any camera's names.
            if view and len("".join(run)) > 1 and not view.isdecimal():
                matches.add(view)
        if matches:
            return matches.pop() if len(matches) == 1 else None
    return None


def _discover_views(
    words_by_photo: Mapping[_PhotoKey, Words], bags: Sequence[Bag]
) -> dict[_PhotoKey, str]:
    """Returns each photo's view, made of the words in its name that recur across the cases.

    It returns none unless there are several views, not too many, and most photos have one.
    """
    names_by_case: dict[str, list[Words]] = defaultdict(list)
    for photo, words in words_by_photo.items():
        names_by_case[photo.bag_id].append(words)
    fewest_cases = max(
        _FEWEST_CASES_OF_A_VIEW, _LEAST_SHARE_OF_CASES_OF_A_VIEW * len(names_by_case)
    )
    view_words = _words_that_tell_photos_apart(names_by_case.values(), fewest_cases)
    view_words -= _class_words(bags, names_by_case)

    candidates = {}
    cases_by_tag = defaultdict(set)
    for photo, words in words_by_photo.items():
        if tag := "_".join(word for word in words if word in view_words):
            candidates[photo] = tag
            cases_by_tag[tag].add(photo.bag_id)
    views = {tag for tag, cases in cases_by_tag.items() if len(cases) >= fewest_cases}
    tags = {photo: tag for photo, tag in candidates.items() if tag in views}

    if 1 < len(views) <= _MOST_VIEWS and len(tags) > len(words_by_photo) / 2:
        return tags
    return {}


def _words_that_tell_photos_apart(cases: Iterable[list[Words]], fewest_cases: float) -> set[str]:
    """Returns the words that, in enough cases, are in some of the photos' names but not in all.

    A word on every photo of its cases, such as a car's make, is about the case and is no view.
    `cases` has the words of each photo's name, for each case.
    """
    cases_with_it_on_some = Counter[str]()
    cases_with_it_on_all = Counter[str]()
    for names in cases:
        if len(names) < 2:
            continue
        photo_counts = Counter(word for words in names for word in set(words))
        for word, photo_count in photo_counts.items():
            if photo_count == len(names):
                cases_with_it_on_all[word] += 1
            else:
                cases_with_it_on_some[word] += 1

    found = set()
    for word, case_count in cases_with_it_on_some.items():
        # It must tell photos apart in at least half as many cases as have it on every photo.
        is_common = case_count >= max(fewest_cases, cases_with_it_on_all[word] / 2)
        if is_common and not word.isdecimal() and not _STOP_WORD.fullmatch(word):
            found.add(word)
    return found


def _class_words(bags: Sequence[Bag], names_by_case: Mapping[str, list[Words]]) -> set[str]:
    """Returns the words in file names that give away the label, as `dent` in dent_2.jpg does.

    Nearly every case with such a word in a file name has it in its label too. A view named by it
    would leak the target to the model.
    """
    cases_with_it = Counter[str]()
    cases_labelled_with_it = Counter[str]()
    for bag in bags:
        labels = bag.targets[ANNOTATED_TARGET]
        if not isinstance(labels, tuple):
            continue
        name_words = {word for words in names_by_case.get(bag.id, ()) for word in words}
        cases_with_it.update(name_words)
        cases_labelled_with_it.update(name_words.intersection(_split_into_words(" ".join(labels))))
    return {
        word
        for word, case_count in cases_labelled_with_it.items()
        if case_count >= _SHARE_IN_LABEL_OF_A_CLASS_WORD * cases_with_it[word]
    }
