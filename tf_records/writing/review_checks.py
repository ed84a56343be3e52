"""Keeps a model's answers out of the records, when a table from `predict` or a review is stored."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, Bag, LazyBags, Source
from tf_records.errors import InputError, listing
from tf_records.migrations.review_tables import accepted_guesses
from tf_records.photos.fetched_photos import with_photos_fetched
from tf_records.reviews import (
    EXACT_ID,
    EXACT_ID_START,
    MODEL_DIGITS,
    MODEL_VALUE,
    PHOTO_CHECKSUMS,
    TAKEN_BACK,
    VERDICT,
    StatedAmount,
    photo_checksum,
    review_in,
    significant_digits,
)
from tf_records.schema import TargetSpec
from tf_records.tables.number_grammar import is_float, number_readings
from tf_records.writing.facts import Fact, Facts, target_facts, without_facts

FalseTargets = Mapping[str, Facts]
"""By case id, values that a source shows to be no truth. A stored target that equals one goes."""

# A column that only the output of `predict` has.
_PREDICTION_COLUMN = "photos_used"
# Each column of answers in that output, by another column that always comes with it.
_ANSWER_COLUMNS = {"confidence": "label", "value_low": "value"}
# These columns serve only the checks in this file, and are not stored.
_CHECKING_COLUMNS = (Fact("metadata", PHOTO_CHECKSUMS), Fact("metadata", EXACT_ID))
_MARKS = {"cant_judge": '"can\'t judge"', "suspected_fraud": '"suspected fraud"'}


def without_model_answers(source: Source) -> tuple[Source, FalseTargets]:
    """Returns the source without the targets that nobody vouches for, and those targets.

    They are amounts that repeat a model's, and answers that a reviewer has taken back or gave to a
    case that they marked.

    Raises InputError for a model's labels, and for decisions on photos that were since replaced.
    """
    case_count = 0
    answered = []
    for bag in source.bags:
        case_count += 1
        if _was_answered_by_a_model(bag):
            answered.append(replace(bag, id=_exact_id(bag), vectors=()))
    if not answered:
        return source, {}
    _check_targets_are_no_answers(source, answered)
    _check_photos_are_those_reviewed(source, answered)
    guesses = _find_guesses(source, answered)
    marked = [bag for bag in answered if bag.metadata.get(VERDICT) in _MARKS]
    false_targets: dict[str, Facts] = defaultdict(dict, copy.deepcopy(guesses))
    for bag in marked:
        false_targets[bag.id] |= target_facts(bag)
    for bag in answered:
        false_targets[bag.id] |= _taken_back(source, bag)
    taken_back_columns = [
        Fact("metadata", _prefix(target) + TAKEN_BACK) for target in source.schema.targets
    ]

    def cleaned_bags() -> Iterator[Bag]:
        for bag in source.bags:
            case = replace(bag, id=_exact_id(bag))
            yield without_facts(
                case, {*_CHECKING_COLUMNS, *taken_back_columns, *false_targets.get(case.id, ())}
            )

    warnings = list(source.warnings)
    if guesses:
        warnings.append(
            f"{len(guesses):,} amounts only repeat the model's own answer, so they are left "
            f"blank: {listing(guesses)}. If one is true, append a table of its id and amount."
        )
    for verdict, words in _MARKS.items():
        if ids := [bag.id for bag in marked if bag.metadata[VERDICT] == verdict]:
            warnings.append(
                f"{len(ids):,} cases are marked {words}, so they get no label or amount: "
                f"{listing(ids)}."
            )
    cleaned = replace(source, bags=LazyBags(cleaned_bags, case_count), warnings=tuple(warnings))
    return cleaned, dict(false_targets)


def _taken_back(source: Source, bag: Bag) -> Facts:
    """Returns the answers that an earlier decision gave the case, and this one does not."""
    answers: Facts = {}
    for position, target in enumerate(source.schema.targets):
        if text := bag.metadata.get(_prefix(target) + TAKEN_BACK):
            labels = sorted(set(text.split(LABEL_SEPARATOR)) - {NO_LABELS})
            answers[Fact("target", position)] = float(text) if target.amount else labels
    return answers


def _prefix(target: TargetSpec) -> str:
    """Returns what goes before the name of each column that is about this target."""
    return f"{target.name}." if target.name else ""


def cases_with_model_amounts(amounts: Iterable[StatedAmount], prefix: str) -> list[str]:
    """Returns the ids of the cases whose amount only repeats the model's.

    `prefix` goes before the name of each column that is about this target.
    """
    guessed = []
    without_model_value = []
    for stated in amounts:
        is_from_predict = prefix + "value_low" in stated.metadata
        model_cell = stated.metadata.get(prefix + ("value" if is_from_predict else MODEL_VALUE))
        if model_cell is None:
            without_model_value.append(stated)
            continue
        # A person may well type a round amount, such as 0, that the model gave too.
        is_round = significant_digits(stated.amount) < MODEL_DIGITS - 2
        if not is_round and stated.amount in number_readings(model_cell).values():
            guessed.append(stated.case_id)
    # A version 3 page did not save the model's amount, so that has to be worked out.
    return guessed + accepted_guesses(without_model_value, prefix)


def _was_answered_by_a_model(bag: Bag) -> bool:
    """Whether a case's row comes from `predict` or from the review page."""
    if review_in(bag.metadata):
        return True
    return _PREDICTION_COLUMN in bag.metadata or PHOTO_CHECKSUMS in bag.metadata


def _exact_id(bag: Bag) -> str:
    """Returns the case's id, undoing a spreadsheet's rewriting of it as a number: 007 as 7.

    The review page saves the id again in the column `EXACT_ID`. That is used only if both are the
    same number, since any other difference is not a spreadsheet's doing.
    """
    written = bag.metadata.get(EXACT_ID, "").removeprefix(EXACT_ID_START)
    if not (is_float(written) and is_float(bag.id)):
        return bag.id
    # A long number comes back as 1.23457E+15.
    tolerance = 1e-5 if "E+" in bag.id else 0
    return written if math.isclose(float(written), float(bag.id), rel_tol=tolerance) else bag.id


def _check_targets_are_no_answers(source: Source, bags: Sequence[Bag]) -> None:
    """Raises InputError if a column of the model's answers was read as a target.

    A column that is read as a target is not kept as metadata. So the sign is that one such as
    `confidence` is in the metadata, and its partner `label` is not.
    """
    for bag in bags:
        if _PREDICTION_COLUMN not in bag.metadata or not bag.has_target:
            continue
        for name in bag.metadata:
            without_prefix = name.rpartition(".")[2]
            if without_prefix not in _ANSWER_COLUMNS:
                continue
            column = name.removesuffix(without_prefix) + _ANSWER_COLUMNS[without_prefix]
            if column not in bag.metadata:
                raise InputError(
                    f"{source.name}: the column {column!r} holds the model's answers, which "
                    "are no truth to learn from. Write what people decided in a column of its "
                    "own, and name that in --label_column or --value_column."
                )


def _check_photos_are_those_reviewed(source: Source, bags: Sequence[Bag]) -> None:
    """Raises InputError if a photo's file has changed since a reviewer saw it."""
    changed_photo_by_id: dict[str, str] = {}
    for bag in with_photos_fetched(bag for bag in bags if bag.metadata.get(PHOTO_CHECKSUMS)):
        reviewed_checksums = bag.metadata[PHOTO_CHECKSUMS].split()
        for photo in bag.photos:
            # A photo that is gone is rejected later, as in any source.
            checksum = photo_checksum(photo.content) if isinstance(photo.content, str) else None
            if checksum and checksum not in reviewed_checksums:
                changed_photo_by_id.setdefault(bag.id, photo.name)
    if changed_photo_by_id:
        first_photo = next(iter(changed_photo_by_id.values()))
        raise InputError(
            f"{source.name}: {first_photo} is no longer the photo that was reviewed, so the "
            f"decision is not about it. That holds for {listing(changed_photo_by_id)}. Put "
            "the reviewed photos back, correct the paths, or delete those cases' rows."
        )


def _find_guesses(source: Source, bags: Sequence[Bag]) -> FalseTargets:
    """Returns the amounts of any target that only repeat the model's."""
    guesses: dict[str, Facts] = defaultdict(dict)
    for position, target in enumerate(source.schema.targets):
        stated = {}
        for bag in bags:
            if isinstance(amount := bag.targets[position], float):
                stated[bag.id] = StatedAmount(bag.id, amount, bag.metadata)
        for case_id in cases_with_model_amounts(stated.values(), _prefix(target)):
            guesses[case_id][Fact("target", position)] = stated[case_id].amount
    return dict(guesses)
