"""The plan.json of versions 1 to 3, as the steps that repeat what that run did.

Those plans had a list for each kind of step. Versions 1 and 2 listed only steps that would fit.
Version 3 kept `verdicts`: by a step's name, whether there was time for it. From version 2 on,
most backbones were `entrants` of a race on a few hundred cases, and only its finalists saw them
all. The race is not run again: its finalists become plain steps.
"""

import os
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from tf_records import storage

Json = dict[str, Any]
LabelOf = Callable[[Json], str]
"""Returns the label of the config that has these changes. Version 3's verdicts go by it."""

_FINAL_SUFFIX = " on all cases"
_PHOTOS_A_VIEW = re.compile(r"trained on (\d+) of a view's photos")
# The race's usual winners, for a run that does not show who won its own.
_USUAL_WINNERS = ("siglip2_base", "dinov2_base", "dinov2_small")


def current_plan(stored: Json, path: str, label_of: LabelOf) -> Json:
    """Returns the plan that was read from `path`, in today's form."""
    if "format_version" in stored:
        return stored
    verdicts = stored.get("verdicts")

    def step(kind: str, label: str, changes: Json) -> Json:
        has_time = True if verdicts is None else verdicts.get(label)
        return {"kind": kind, "label": label, "changes": changes, "has_time": has_time}

    steps = [
        step("encoder", label_of(old["changes"]), old["changes"]) for old in stored["encoders"]
    ]
    # The first encoder is always tried, whatever the time.
    steps[0]["has_time"] = True
    steps += _steps_for_the_race(stored, path, label_of)
    steps.append(step("all_folds", "folds", {}))
    steps += [step("variation", old["label"], old["changes"]) for old in stored["variations"]]
    for value in stored["lambdas"]:
        steps.append(step("slack", f"the slack loss at {value:g}", {"slack_lambda": value}))
    if stored["fine_tuning"]:
        steps.append(step("fine_tuning", "fine-tuning", stored["fine_tuning"]["changes"]))
    steps.append(step("evidence_folds", "folds for the promise", {}))
    steps.append(step("float32_evaluation", "evaluating in float32", {}))
    return {
        "format_version": 4,
        "steps": steps,
        "minutes": stored["minutes"],
        "folds": stored["folds"],
        "evidence_folds": stored.get("evidence_folds", 1),
        "refit": stored["refit"],
        "most_gigaflops": stored.get("most_photo_work"),
        "seconds_spent": stored.get("seconds_spent", 0.0),
        "candidate_seconds": stored.get("trial_seconds", 0.0),
    }


def _steps_for_the_race(stored: Json, path: str, label_of: LabelOf) -> list[Json]:
    """Returns a step for each finalist, in the order in which they were tried.

    The race was a quick comparison of backbones, the entrants, of which the finalists went on to
    all cases. If the run stopped before it had finalists, the entrants take their place, the usual
    winners first.
    """
    entrants = stored.get("entrants", [])
    verdicts = stored.get("verdicts")
    if not entrants:
        return []

    def step(changes: Json, has_time: bool | None, kind: str = "encoder") -> Json:
        return {"kind": kind, "label": label_of(changes), "changes": changes, "has_time": has_time}

    if verdicts is None:
        later_configs = list(_trial_configs(path))[len(stored["encoders"]) :]
        finalists = list(_entrants_among(later_configs, entrants))
        went_past_the_race = bool(later_configs)
    else:
        finalists = list(_finalists_in_verdicts(verdicts, entrants, label_of))
        labels = {label_of(old["changes"]) for old in [*stored["encoders"], *entrants]}
        went_past_the_race = bool(verdicts.keys() - labels - {"folds"})
    if went_past_the_race or storage.exists(_beside(path, "training.json")):
        return [step(changes, has_time=True) for changes in finalists]

    entrants = sorted(entrants, key=_place_among_usual_winners)
    if verdicts is None:
        affordable = _entrants_that_fit(stored.get("final_seconds", 0.0), entrants)
        return [step(entrant["changes"], has_time=True) for entrant in affordable]
    likeliest, *others = (entrant["changes"] for entrant in entrants)
    return [step(likeliest, None), *(step(changes, None, "spare_encoder") for changes in others)]


def _finalists_in_verdicts(
    verdicts: dict[str, bool], entrants: list[Json], label_of: LabelOf
) -> Iterator[Json]:
    """Yields the changes of each of version 3's finalists, with any limit on its photos."""
    for name, had_time in verdicts.items():
        photos = _PHOTOS_A_VIEW.search(name)
        limit = {"photos_a_view": int(photos[1])} if photos else {}
        for entrant in entrants:
            changes = entrant["changes"] | limit
            if had_time and name == label_of(changes) + _FINAL_SUFFIX:
                yield changes


def _trial_configs(path: str) -> Iterator[Json]:
    """Yields the config of each candidate that the run beside `path` began, in their order."""
    for number in count(1):
        names = (str(number), f"{number}-fold1")
        files = [_beside(path, "trials", name, "design.json") for name in names]
        found = [file for file in files if storage.exists(file)]
        if not found:
            return
        yield storage.read_json(found[0])["design"]


def _entrants_among(configs: list[Json], entrants: list[Json]) -> Iterator[Json]:
    """Yields the changes of each entrant that one of the configs has, in the configs' order."""
    waiting = [entrant["changes"] for entrant in entrants]
    for config in configs:
        for changes in waiting:
            if changes.items() <= config.items():
                waiting.remove(changes)
                yield changes
                break


def _entrants_that_fit(seconds: float, entrants: list[Json]) -> Iterator[Json]:
    """Yields each entrant whose time fits in what is left of `seconds`, and deducts that time.

    `seconds` is the time that version 2 set aside for finalists.
    """
    for entrant in entrants:
        if entrant.get("seconds", 0.0) <= seconds:
            seconds -= entrant.get("seconds", 0.0)
            yield entrant


def _place_among_usual_winners(entrant: Json) -> int:
    """Returns a sort key: the backbone's position in `_USUAL_WINNERS`, with any other last."""
    backbone = entrant["changes"].get("backbone")
    return _USUAL_WINNERS.index(backbone) if backbone in _USUAL_WINNERS else len(_USUAL_WINNERS)


def _beside(path: str, *names: str) -> str:
    """Returns the path of `names` in the folder that holds the file `path`."""
    return storage.join(os.path.dirname(path) or os.curdir, *names)
