"""Refuses to write records anew where that would lose a case, or what an append brought."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tf_records import storage
from tf_records.bag import Bag
from tf_records.errors import InputError, listing
from tf_records.records import DESCRIPTION_FILE, Entry, Records
from tf_records.writing.destination import is_appended_file
from tf_records.writing.facts import Facts, differences, facts
from tf_records.writing.merging import is_another_case


def records_to_keep(folder: str) -> Records | None:
    """Returns the records in the folder, for new ones to be checked against, or None.

    Damaged records count as none, since their source can make them again. If they had appends,
    which it can't, this raises InputError.
    """
    if not storage.exists(storage.join(folder, DESCRIPTION_FILE)):
        return None
    try:
        return Records(folder)
    except InputError as error:
        if any(map(is_appended_file, storage.names_in(folder))):
            raise InputError(
                f"{error} Cases were appended to {folder}, so replacing it needs --overwrite."
            ) from error
        return None


def check_ids_stay(old: Records, new_ids: Collection[str], source_name: str) -> None:
    """Raises InputError if the old records have a case that is not among `new_ids`."""
    if lost := [entry.id for entry in old.entries if entry.id not in new_ids]:
        raise _refusal(old, source_name, "cases that it lacks", lost)


def check_nothing_is_lost(old: Records, new: Records) -> None:
    """Raises InputError if `new` lacks a case of `old`, reuses its id, or undoes an append."""
    check_ids_stay(old, new.positions, new.info.source)
    # At another stored size a photo has other bytes, and is known by its name.
    by_name = old.schema.stored_size != new.schema.stored_size

    def read(records: Records, entry: Entry) -> Bag:
        """Returns a case. With `by_name`, each photo's name stands in for its bytes."""
        bag = records.read_entry(entry)
        if by_name:
            photos = tuple(replace(photo, content=photo.name) for photo in bag.photos)
            return replace(bag, photos=photos)
        return bag

    history = old.entry_history(old.positions)
    reused_ids = []
    undone_ids = []
    for old_entry in old.entries:
        new_entry = new.entries[new.positions[old_entry.id]]
        first_entry = history[old_entry.id].get(0)
        is_as_first_written = old_entry == first_entry
        if is_as_first_written and old_entry.checksum == new_entry.checksum:
            continue
        old_case = read(old, old_entry)
        new_case = _with_targets_in_old_order(read(new, new_entry), old, new)
        if is_another_case(old_case, new_case, old.cases_per_photo):
            reused_ids.append(old_entry.id)
        elif not is_as_first_written:
            first_facts = facts(read(old, first_entry)) if first_entry else {}
            if _undoes_a_change(first_facts, facts(old_case), facts(new_case)):
                undone_ids.append(old_entry.id)
    if reused_ids:
        lost = f"cases whose ids it gives to other {old.schema.input}"
        raise _refusal(old, new.info.source, lost, reused_ids)
    if undone_ids:
        lost = "what appends added to or corrected in these cases"
        raise _refusal(old, new.info.source, lost, undone_ids)


def _with_targets_in_old_order(case: Bag, old: Records, new: Records) -> Bag:
    """Returns a case of `new` with a value for each target of `old`, so that the two compare.

    Targets go by name. A lone target has none, and is taken for the other records' first.
    """
    values = dict(zip(new.schema.target_names, case.targets, strict=True))
    values.setdefault(old.schema.target_names[0], case.targets[0])
    return replace(case, targets=tuple(map(values.get, old.schema.target_names)))


def _undoes_a_change(first: Facts, current: Facts, new: Facts) -> bool:
    """Whether writing `new` would lose something that an append added to a case or corrected.

    The arguments are the case as it was first written, as it is stored, and as it would be.
    """
    return not set(differences(first, current)).isdisjoint(differences(current, new))


def _refusal(old: Records, source_name: str, lost: str, ids: Sequence[str]) -> InputError:
    """Returns the error that names what would be lost, and in which cases."""
    return InputError(
        f"Writing {source_name} over the records in {old.folder} would lose {lost}: "
        f"{listing(ids)}. Add to the records with --append, write to another folder, or allow it "
        "with --overwrite."
    )
