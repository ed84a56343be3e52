"""Views that photos' names supply, as in kitchen.jpg, front_2.jpg and 0007_front.jpg."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tf_records.bag import (
    ANNOTATED_TARGET,
    ONLY_SUB_BAG,
    UNTAGGED_SUB_BAG,
    Bag,
    Photo,
    Source,
    labels_in,
)
from tf_records.errors import listing
from tf_records.sources.manifests.path_cells import PHOTO_EXTENSION
from tf_records.tables.cells import compose_accents

Words = tuple[str, ...]

_NO_TAG = (ONLY_SUB_BAG, UNTAGGED_SUB_BAG)
_SAYS_NOTHING = re.compile(
    r"img|image|dsc[fn]?|dcim|pxl|mvimg|gopr|dji|photo|foto|pic|picture|bild|imagen|screenshot|"
    r"whatsapp|whats|app|scan|file|frame|shot|view|cam|camera|copy|edited|final|original|scaled|small|large|"
    r"thumb|thumbnail|hdr|jpe?g|png|case|train|test|val|valid|[a-z]{1,2}"
)
_MOST_VIEWS = 24
_LEAST_SHARE_OF_CASES = 0.05
_NEARLY_ALL = 0.9


def with_name_tags(source: Source, views: Sequence[str] | None) -> Source:
    """Tags photos that have none with one of `views`, or else with a view that the source has.

    Where it has none either, the views are the words that recur in the names.
    """
    bags = list(source.bags)
    tagged = {photo.sub_bag for bag in bags for photo in bag.photos}
    known = set(tagged if views is None else views) - set(_NO_TAG)
    names = {
        (bag.id, photo.name): _words(photo.name, bag.id)
        for bag in bags
        for photo in bag.photos
        if photo.sub_bag in _NO_TAG
    }
    if known or views is not None:
        by_words = {_split(view): view for view in known}
        tags = {key: tag for key, words in names.items() if (tag := _view_in(words, by_words))}
    else:
        tags = _recurring_tags(bags, names)
    if not tags:
        return source

    def with_tag(bag: Bag, photo: Photo) -> Photo:
        if photo.sub_bag not in _NO_TAG:
            return photo
        return replace(photo, sub_bag=tags.get((bag.id, photo.name), UNTAGGED_SUB_BAG))

    note = (
        f"Of {len(names):,} photos with no view, {len(tags):,} take theirs from their names: "
        f"{listing(sorted(set(tags.values())), _MOST_VIEWS)}. --ignore_file_names turns that off."
    )
    bags = [replace(bag, photos=tuple(with_tag(bag, p) for p in bag.photos)) for bag in bags]
    return replace(source, bags=bags, notes=(*source.notes, note))


def _split(text: str) -> Words:
    """Runs of letters, and runs of digits."""
    spaced = re.sub("([a-z])([A-Z])", r"\1 \2", text)
    return tuple(re.findall(r"[^\W\d_]+|\d+", compose_accents(spaced.casefold())))


def _words(path: str, bag_id: str) -> Words:
    """Those of the file's name, less the case's id at its start."""
    stem = PHOTO_EXTENSION.sub("", re.split(r"[/\\]", path)[-1])
    rest = stem.removeprefix(bag_id)
    return _split(stem if rest[:1].isalnum() else rest)


def _view_in(words: Words, views: Mapping[Words, str]) -> str | None:
    """The view whose name is the longest run of the words; None if there are two."""
    for length in range(len(words), 0, -1):
        runs = (words[at : at + length] for at in range(len(words) - length + 1))
        # A view called 1 or b would be found in any camera's names.
        found = {views[run] for run in runs if run in views and len("".join(run)) > 1}
        if found := {view for view in found if not view.isdecimal()}:
            return found.pop() if len(found) == 1 else None
    return None


def _recurring_tags(
    bags: Sequence[Bag], names: Mapping[tuple[str, str], Words]
) -> dict[tuple[str, str], str]:
    by_case: dict[str, list[Words]] = defaultdict(list)
    for (bag_id, _), words in names.items():
        by_case[bag_id].append(words)
    fewest = max(2, _LEAST_SHARE_OF_CASES * len(by_case))
    telling = _words_that_tell_photos_apart(by_case.values(), fewest) - _class_words(bags, by_case)
    tags = {key: "_".join(filter(telling.__contains__, words)) for key, words in names.items()}
    cases = Counter(tag for _, tag in {(bag_id, tag) for (bag_id, _), tag in tags.items()})
    views = {tag for tag, count in cases.items() if tag and count >= fewest}
    tags = {key: tag for key, tag in tags.items() if tag in views}
    return tags if 1 < len(views) <= _MOST_VIEWS and len(tags) > len(names) / 2 else {}


def _words_that_tell_photos_apart(cases: Collection[list[Words]], fewest: float) -> set[str]:
    """A word on every photo of its cases, such as a car's make, is about the case and no view."""
    on_some, on_all = Counter[str](), Counter[str]()
    for photos in (photos for photos in cases if len(photos) > 1):
        for word, count in Counter(word for words in photos for word in set(words)).items():
            (on_all if count == len(photos) else on_some)[word] += 1
    return {
        word
        for word, count in on_some.items()
        if count >= max(fewest, on_all[word] / 2)
        and not (word.isdecimal() or _SAYS_NOTHING.fullmatch(word))
    }


def _class_words(bags: Sequence[Bag], by_case: Mapping[str, list[Words]]) -> set[str]:
    """Those that are nearly always in their case's label, so that a view would give it away."""
    seen, in_label = Counter[str](), Counter[str]()
    for bag in (bag for bag in bags if isinstance(bag.targets[ANNOTATED_TARGET], tuple)):
        words = {word for words in by_case.get(bag.id, ()) for word in words}
        seen.update(words)
        in_label.update(
            words.intersection(_split(" ".join(labels_in(bag.targets[ANNOTATED_TARGET]))))
        )
    return {word for word, count in in_label.items() if count >= _NEARLY_ALL * seen[word]}
