"""Refuses to write records anew where that would lose a case, or what an append brought."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tf_records import storage
from tf_records.bag import Bag
from tf_records.errors import InputError
from tf_records.records import DESCRIPTION_FILE, Records
from tf_records.sources.names import listing
from tf_records.writing.destination import is_added
from tf_records.writing.merging import differences, facts, is_stranger


def records_to_keep(folder: str) -> Records | None:
    """None if there are none, or damaged ones that a single source can make again."""
    try:
        return Records(folder) if storage.exists(storage.join(folder, DESCRIPTION_FILE)) else None
    except (InputError, KeyError, TypeError) as error:
        if any(map(is_added, storage.names_in(folder))):
            raise InputError(
                f"{error} Cases were appended to {folder}, so replacing it needs --overwrite."
            ) from error
        return None


def check_ids_stay(old: Records, ids: Collection[str], source: str) -> None:
    if lost := [entry.id for entry in old.entries if entry.id not in ids]:
        raise _refusal(old, source, "cases that it lacks", lost)


def check_nothing_is_lost(old: Records, new: Records) -> None:
    source = new.description.source
    check_ids_stay(old, new.positions, source)
    first = old.as_first_written()
    by_name = old.description.stored_size != new.description.stored_size

    def case(records: Records, name: str) -> Bag:
        """At another stored size a photo has other bytes, and is known by its name."""
        bag = records.whole(records.positions[name])
        named = tuple(replace(photo, content=photo.name) for photo in bag.photos)
        return replace(bag, photos=named) if by_name else bag

    strangers, undone = [], []
    for entry in old.entries:
        name = entry.id
        is_first = name in first.positions and first.entries[first.positions[name]] == entry
        if is_first and entry.checksum == new.entries[new.positions[name]].checksum:
            continue
        now, then = case(old, name), case(new, name)
        if is_stranger(now, then, old.photo_holders):
            strangers.append(name)
        elif not is_first:
            had, has = facts(case(first, name)) if name in first.positions else {}, facts(now)
            if set(differences(had, has)).intersection(differences(has, facts(then))):
                undone.append(name)
    if strangers:
        other = f"cases whose ids it gives to other {old.description.input}"
        raise _refusal(old, source, other, strangers)
    if undone:
        raise _refusal(old, source, "what appends added to or corrected in these cases", undone)


def _refusal(old: Records, source: str, what: str, ids: Sequence[str]) -> InputError:
    return InputError(
        f"Writing {source} over the records in {old.folder} would lose {what}: {listing(ids)}. "
        "Add to the records with --append, write to another folder, or allow it with --overwrite."
    )
