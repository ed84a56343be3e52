"""The recipes `quick` and `paper`: one design, with only the use of privileged data to choose."""

from dataclasses import replace

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.trials.outcome import Chosen, OnCandidate, Recipe
from nested_mil_tf.trials.privileged import first_config, slack_lambdas, with_slack
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.search import Search, search_folds
from tf_records.splitting.folds import Fold


def fixed_recipe(
    runner: TrialRunner, config: ModelConfig, options: TrainOptions, folds: int
) -> Recipe:
    """With several `folds`, every bag is held out once, and the model then trains on them all."""
    refits = folds > 1 or config.ends_on_all_bags
    first = replace(first_config(config, options), keep_best=not refits)

    def recipe(split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        own_folds = search_folds(runner.records, split, folds, config.seed)
        search = Search(runner, prefix, own_folds, announce=on_usable is not None, split=split)
        best = search.attempt(first.label(), first)
        best = with_slack(search, best, config, options, slack_lambdas(config, options))
        return Chosen(search.refitted(best) if refits else best, search.leaderboard(best))

    return recipe


def sole_config(config: ModelConfig, options: TrainOptions, folds: int) -> ModelConfig | None:
    """What the recipe trains on all its bags, if it has nothing to choose: no epoch, no penalty."""
    if folds == 1 or config.is_solved or slack_lambdas(config, options):
        return None
    return replace(first_config(config, options), keep_best=False)
