"""The recipes `quick` and `paper`: one design, with only the use of privileged data to choose."""

from nested_mil_tf.design import Design
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.outcome import Chosen, OnCandidate, Recipe
from nested_mil_tf.search.privileged import first_design, slack_lambdas, with_slack
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.search import Search
from tf_records.folds import Fold


def fixed_recipe(runner: TrialRunner, design: Design, options: TrainOptions) -> Recipe:
    def recipe(split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        search = Search(runner, prefix, [split], announce=on_usable is not None)
        first = first_design(design, options)
        best = search.attempt(first.label(), first)
        best = with_slack(search, best, design, options, slack_lambdas(design, options))
        return Chosen(best, search.leaderboard(best))

    return recipe
