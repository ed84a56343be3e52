"""The recipes `quick` and `paper`: one design, with only the use of privileged data to choose."""

from dataclasses import replace

from nested_mil_tf.design import Design
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.outcome import Chosen, OnCandidate, Recipe
from nested_mil_tf.search.privileged import first_design, slack_lambdas, with_slack
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.search import Search, search_folds
from tf_records.folds import Fold

_FOLDS_FOR_A_STACK = 5


def fixed_recipe(runner: TrialRunner, design: Design, options: TrainOptions) -> Recipe:
    # A stack's weights need more held-out bags than a validation split has, and a head is cheap.
    is_a_head = not design.fine_tune and not (design.backbone and design.region_choice)
    folds = _FOLDS_FOR_A_STACK if is_a_head and runner.records.description.columns else 1
    first = replace(first_design(design, options), keep_best=folds == 1)

    def recipe(split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        own_folds = search_folds(runner.records, split, folds, design.seed)
        search = Search(runner, prefix, own_folds, announce=on_usable is not None)
        best = search.attempt(first.label(), first)
        best = with_slack(search, best, design, options, slack_lambdas(design, options))
        return Chosen(search.refitted(best) if folds > 1 else best, search.leaderboard(best))

    return recipe
