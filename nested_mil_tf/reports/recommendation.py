"""Which of two models to use, and why, from the figures of comparison.json."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nested_mil_tf.reports.pages.numbers import counted, percent, promised_percent
from nested_mil_tf.reports.paired import verdict_on
from nested_mil_tf.reports.verdicts import BROKEN, worst_verdict
from nested_mil_tf.tasks.base import Metrics

USE_NEW, KEEP_OLD, REVIEW_ALL = "use the new model", "keep the old model", "review every case"


class Recommendation(NamedTuple):
    action: str
    reasons: list[str]
    """Sentences, with the deciding ones first."""


class _Difference(NamedTuple):
    """One that is more than chance explains."""

    favours_new: bool | None
    """None if it speaks for neither model."""
    sentence: str


def recommend(cases: Metrics, targets: Mapping[str, Metrics], newly_learnt: int) -> Recommendation:
    """Decides by a broken promise first, then by any clear loss, and then by any clear gain.

    `cases` has the figures of whole cases, and `targets` those of each target by its name.
    `newly_learnt` counts the cases that only the new model has learnt from.
    """
    old_breaks, new_breaks = (_broken_promises(targets, side) for side in ("old", "new"))
    differences = [
        *_target_differences(cases),
        *_answer_differences(targets),
        *_review_differences(cases, targets),
    ]
    gains, losses, remarks = (
        [difference.sentence for difference in differences if difference.favours_new is side]
        for side in (True, False, None)
    )
    if old_breaks and new_breaks:
        advice = "Add the reviewed cases to the records, and train again."
        action, reasons = REVIEW_ALL, [*old_breaks, *new_breaks, advice, *losses, *gains]
    elif old_breaks:
        action, reasons = USE_NEW, [*old_breaks, *gains, *_outweighed(losses)]
    elif new_breaks or losses:
        action, reasons = KEEP_OLD, [*new_breaks, *losses, *_outweighed(gains)]
    elif gains:
        action, reasons = USE_NEW, gains
    else:
        action = USE_NEW if newly_learnt else KEEP_OLD
        further = counted(newly_learnt, "case") if newly_learnt else "no case"
        reasons = [
            "Neither model is clearly the better one on these cases.",
            f"The new model has learnt from {further} that the old one has not.",
        ]
    return Recommendation(action, [*reasons, *remarks, *_changed_promises(targets)])


def _outweighed(sentences: list[str]) -> list[str]:
    return [f"This counts for less: {text[0].lower()}{text[1:]}" for text in sentences]


def _for_target(name: str) -> str:
    return f" for {name}" if name else ""


def _broken_promises(targets: Mapping[str, Metrics], side: str) -> list[str]:
    sentences = []
    for name, figures in targets.items():
        promise = figures[f"{side}_promise"]
        if worst_verdict([promise]) == BROKEN:
            where = "in its spot checks" if promise["alarm"] else "on these cases"
            sentences.append(f"The {side} model broke its promise{_for_target(name)} {where}.")
    return sentences


def _target_differences(cases: Metrics) -> Iterator[_Difference]:
    for side in ("old", "new"):
        if names := cases.get(f"{side}_only_targets"):
            yield _Difference(side == "new", f"Only the {side} model answers {', '.join(names)}.")


def _answer_differences(targets: Mapping[str, Metrics]) -> Iterator[_Difference]:
    for name, figures in targets.items():
        if figures["verdict"] in ("better", "worse"):
            measure = figures["measure"].replace("_", " ")
            sentence = f"The new model is {figures['verdict']} in {measure}{_for_target(name)}."
            yield _Difference(figures["verdict"] == "better", sentence)


def _review_differences(cases: Metrics, targets: Mapping[str, Metrics]) -> Iterator[_Difference]:
    """Fewer reviews are no gain if they were bought with a lower promise."""
    verdict = _review_verdict(cases)
    promises_less = any(
        (figures["new_promise"]["promised"] or 0) < (figures["old_promise"]["promised"] or 0)
        for figures in targets.values()
    )
    if verdict == "worse":
        yield _Difference(False, "The new model sends more cases for review.")
    elif verdict == "better" and promises_less:
        yield _Difference(None, "The new model sends fewer cases for review, but promises less.")
    elif verdict == "better":
        yield _Difference(True, "The new model sends fewer cases for review.")
    # While one target flags nearly every case, the whole case hides what happens to the others.
    for name, figures in targets.items():
        if name and verdict != "better" and _review_verdict(figures) == "worse":
            old, new = (percent(figures[f"{side}_review_share"]) for side in ("old", "new"))
            sentence = f"The new model flags {new} of its answers for {name}, and the old {old}."
            yield _Difference(False, sentence)


def _review_verdict(figures: Metrics) -> str:
    # A model that can't show its promise flags everything, and that is no matter of chance.
    if figures["new_review_share"] == 1 > figures["old_review_share"]:
        return "worse"
    return verdict_on(figures["review_change_interval"], lower_is_better=True)


def _changed_promises(targets: Mapping[str, Metrics]) -> Iterator[str]:
    for name, figures in targets.items():
        shares = [figures[f"{side}_promise"]["promised"] for side in ("old", "new")]
        if shares[0] != shares[1]:
            old, new = (promised_percent(share) if share else "no accuracy" for share in shares)
            yield (
                f"The old model promises {old}{_for_target(name)} and the new one {new}, which "
                "changes how much each flags."
            )
