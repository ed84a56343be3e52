"""Keeping what a table from `predict` or the review page stores to what a person said."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tf_records.bag import Bag, Source
from tf_records.errors import InputError
from tf_records.reviews import EXACT_ID, EXACT_ID_START, PHOTO_CHECKSUMS, photo_checksum, review_in
from tf_records.sources.lazy import LazyBags
from tf_records.sources.names import listing
from tf_records.tables.typed_numbers import is_float
from tf_records.writing.merging import AMOUNT, FactKey, target_facts, target_key, without_facts
from tf_records.writing.model_guesses import StatedAmount, guessed_cases

Guesses = Mapping[str, Mapping[FactKey, object]]
"""By case id, the amounts that were the model's own."""

_ONLY_IN_ANSWERS = "photos_used"


def as_people_said(source: Source) -> tuple[Source, Guesses]:
    """Returns the source without the model's own amounts, and those amounts.

    It refuses the model's own labels, and decisions on photos that have since been replaced.
    """
    count, answered = 0, []
    for bag in source.bags:
        count += 1
        if review_in(bag.metadata) or {_ONLY_IN_ANSWERS, PHOTO_CHECKSUMS} & bag.metadata.keys():
            answered.append(replace(bag, id=_exact_id(bag), vectors=()))
    if not answered:
        return source, {}
    _check_targets_are_no_answers(source, answered)
    _check_photos_are_those_reviewed(source, answered)
    guesses = _guesses(source, answered)

    def bags() -> Iterator[Bag]:
        for bag in source.bags:
            case = replace(bag, id=_exact_id(bag))
            used_up = {("metadata", PHOTO_CHECKSUMS), ("metadata", EXACT_ID)}
            yield without_facts(case, {*used_up, *guesses.get(case.id, ())})

    warnings = list(source.warnings)
    if guesses:
        warnings.append(
            f"{len(guesses):,} amounts only repeat the model's own answer, so they are left "
            f"blank: {listing(guesses)}. If one is true, append a table of its id and amount."
        )
    return replace(source, bags=LazyBags(bags, count), warnings=tuple(warnings)), guesses


def _exact_id(bag: Bag) -> str:
    """Returns the id that the page wrote, if a spreadsheet has only respelt it as a number."""
    written = bag.metadata.get(EXACT_ID, "").removeprefix(EXACT_ID_START)
    if not (is_float(written) and is_float(bag.id)):
        return bag.id
    # A long number comes back as 1.23457E+15.
    tolerance = 1e-5 if "E+" in bag.id else 0
    return written if math.isclose(float(written), float(bag.id), rel_tol=tolerance) else bag.id


def _check_targets_are_no_answers(source: Source, bags: Sequence[Bag]) -> None:
    """A column that was read as a target is not among the metadata, where its partner is."""
    for bag in bags:
        if _ONLY_IN_ANSWERS not in bag.metadata or not target_facts(bag):
            continue
        for name in bag.metadata:
            for partner, answer in (("confidence", "label"), ("value_low", "value")):
                column = name.removesuffix(partner) + answer
                if name.rpartition(".")[2] == partner and column not in bag.metadata:
                    raise InputError(
                        f"{source.name}: the column {column!r} holds the model's answers, which "
                        "are no truth to learn from. Write what people decided in a column of its "
                        "own, and name that in --label_column or --value_column."
                    )


def _check_photos_are_those_reviewed(source: Source, bags: Sequence[Bag]) -> None:
    replaced: dict[str, str] = {}
    for bag in bags:
        if not (reviewed := bag.metadata.get(PHOTO_CHECKSUMS, "").split()):
            continue
        for photo in bag.photos:
            # A photo that is gone is rejected later, as in any source.
            checksum = photo_checksum(photo.content) if isinstance(photo.content, str) else None
            if checksum and checksum not in reviewed:
                replaced.setdefault(bag.id, photo.name)
    if replaced:
        raise InputError(
            f"{source.name}: {next(iter(replaced.values()))} is no longer the photo that was "
            f"reviewed, so the decision is not about it. That holds for {listing(replaced)}. Put "
            "the reviewed photos back, correct the paths, or delete those cases' rows."
        )


def _guesses(source: Source, bags: Sequence[Bag]) -> Guesses:
    prefixes = {target_key(t.target_name): f"{t.target_name}." for t in source.further_targets}
    prefixes[AMOUNT] = f"{source.target_name}." if source.target_name else ""
    guesses: dict[str, dict[FactKey, object]] = defaultdict(dict)
    for key, prefix in prefixes.items():
        stated = {}
        for bag in bags:
            if isinstance(amount := target_facts(bag).get(key), float):
                stated[bag.id] = StatedAmount(bag.id, amount, bag.metadata)
        for case_id in guessed_cases(stated.values(), prefix):
            guesses[case_id][key] = stated[case_id].amount
    return dict(guesses)
