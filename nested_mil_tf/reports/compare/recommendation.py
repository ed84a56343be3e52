"""Which of two models to use, and why, from the figures of comparison.json.

Throughout, `cases` has the figures of whole cases, and `targets` those of each target by its name.
"""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from nested_mil_tf.reports.compare.paired import BETTER, WORSE, verdict_on
from nested_mil_tf.reports.pages.numbers import counted, percent, promised_percent
from nested_mil_tf.reports.promises import BROKEN, worst_verdict
from nested_mil_tf.tasks.base import Metrics

USE_NEW = "use the new model"
KEEP_OLD = "keep the old model"
REVIEW_ALL = "review every case"


class Recommendation(NamedTuple):
    """Says what to do, and why."""

    action: str
    reasons: list[str]
    """Sentences, with the deciding ones first."""


class _Difference(NamedTuple):
    """A difference between the models that is more than chance explains."""

    favours: Literal["old", "new", "neither"]
    sentence: str


def recommend(cases: Metrics, targets: Mapping[str, Metrics], newly_learnt: int) -> Recommendation:
    """Decides by a broken promise first, then by any clear loss, and then by any clear gain.

    Failing those, it takes the new model if `newly_learnt`, the number of cases that only the new
    one has learnt from, is above zero.
    """
    old_broken = _broken_promises(targets, "old")
    new_broken = _broken_promises(targets, "new")
    differences = [
        *_differences_in_targets(cases),
        *_differences_in_answers(targets),
        *_differences_in_reviews(cases, targets),
    ]
    gains = [sentence for favours, sentence in differences if favours == "new"]
    losses = [sentence for favours, sentence in differences if favours == "old"]
    remarks = [sentence for favours, sentence in differences if favours == "neither"]

    if old_broken and new_broken:
        action = REVIEW_ALL
        advice = "Add the reviewed cases to the records, and train again."
        reasons = [*old_broken, *new_broken, advice, *losses, *gains]
    elif old_broken:
        action = USE_NEW
        reasons = [*old_broken, *gains, *_outweighed(losses)]
    elif new_broken or losses:
        action = KEEP_OLD
        reasons = [*new_broken, *losses, *_outweighed(gains)]
    elif gains:
        action = USE_NEW
        reasons = gains
    else:
        action = USE_NEW if newly_learnt else KEEP_OLD
        new_cases = counted(newly_learnt, "case") if newly_learnt else "no case"
        reasons = [
            "Neither model is clearly the better one on these cases.",
            f"The new model has learnt from {new_cases} that the old one has not.",
        ]
    return Recommendation(action, [*reasons, *remarks, *_changed_promises(targets)])


def _outweighed(sentences: list[str]) -> list[str]:
    """Returns the sentences, reworded as reasons that did not decide."""
    return [f"This counts for less: {text[0].lower()}{text[1:]}" for text in sentences]


def _for_target(name: str) -> str:
    """Returns " for NAME", or nothing for a lone target, which has no name."""
    return f" for {name}" if name else ""


def _broken_promises(targets: Mapping[str, Metrics], side: Literal["old", "new"]) -> list[str]:
    """Returns a sentence for each target in which one side's model broke a promise."""
    sentences = []
    for name, figures in targets.items():
        promise = figures[f"{side}_promise"]
        if worst_verdict([promise]) == BROKEN:
            where = "in its spot checks" if promise["alarm"] else "on these cases"
            sentences.append(f"The {side} model broke its promise{_for_target(name)} {where}.")
    return sentences


def _differences_in_targets(cases: Metrics) -> Iterator[_Difference]:
    """Yields a difference in favour of each model that answers targets which the other lacks."""
    if names := cases.get("old_only_targets"):
        yield _Difference("old", f"Only the old model answers {', '.join(names)}.")
    if names := cases.get("new_only_targets"):
        yield _Difference("new", f"Only the new model answers {', '.join(names)}.")


def _differences_in_answers(targets: Mapping[str, Metrics]) -> Iterator[_Difference]:
    """Yields each target in whose main measure one model is clearly the better."""
    for name, figures in targets.items():
        verdict = figures["verdict"]
        if verdict in (BETTER, WORSE):
            measure = figures["measure"].replace("_", " ")
            sentence = f"The new model is {verdict} in {measure}{_for_target(name)}."
            yield _Difference("new" if verdict == BETTER else "old", sentence)


def _differences_in_reviews(
    cases: Metrics, targets: Mapping[str, Metrics]
) -> Iterator[_Difference]:
    """Yields the clear changes in how much is flagged.

    Fewer reviews are no gain if they were bought with a lower promise.
    """
    verdict = _review_verdict(cases)
    if verdict == BETTER:
        if any(_promises_less(figures) for figures in targets.values()):
            sentence = "The new model sends fewer cases for review, but promises less."
            yield _Difference("neither", sentence)
        else:
            yield _Difference("new", "The new model sends fewer cases for review.")
        return
    if verdict == WORSE:
        yield _Difference("old", "The new model sends more cases for review.")
    # If one target flags nearly every case, the share of whole cases hardly moves when another
    # target flags more. So each is also judged alone.
    for name, figures in targets.items():
        if name and _review_verdict(figures) == WORSE:
            old = percent(figures["old_review_share"])
            new = percent(figures["new_review_share"])
            sentence = f"The new model flags {new} of its answers for {name}, and the old {old}."
            yield _Difference("old", sentence)


def _promises_less(figures: Metrics) -> bool:
    """Whether the new model promises a lower accuracy for this target. No promise counts as 0."""
    return (figures["new_promise"]["promised"] or 0) < (figures["old_promise"]["promised"] or 0)


def _review_verdict(figures: Metrics) -> str:
    """Returns `BETTER` if the new model clearly flags less, and `WORSE` if clearly more."""
    # A model that could not prove its promise flags every case by rule, so no test is needed.
    if figures["new_review_share"] == 1 and figures["old_review_share"] < 1:
        return WORSE
    return verdict_on(figures["review_change_interval"], lower_is_better=True)


def _changed_promises(targets: Mapping[str, Metrics]) -> Iterator[str]:
    """Yields a sentence for each target to which the models promise different accuracies."""
    for name, figures in targets.items():
        old_share = figures["old_promise"]["promised"]
        new_share = figures["new_promise"]["promised"]
        if old_share != new_share:
            old = promised_percent(old_share) if old_share else "no accuracy"
            new = promised_percent(new_share) if new_share else "no accuracy"
            yield (
                f"The old model promises {old}{_for_target(name)} and the new one {new}, which "
                "changes how much each flags."
            )
