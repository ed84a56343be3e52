"""Planning a target's recipe, dealing its folds, and fitting the ensemble that it chooses."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods.named_classes import needs_class_descriptions
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_folder import PLAN_FILE, TargetFolder
from nested_mil_tf.search.auto import Auto
from nested_mil_tf.search.deadline import OtherWork
from nested_mil_tf.search.timings import expected_seconds
from nested_mil_tf.train_loop.workspace import Workspace, with_instances
from nested_mil_tf.training.column_models import ColumnOptions
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.training.pseudo_labels import should_use_pseudo_labels, stack_by_pseudo_labels
from nested_mil_tf.training.stacking import stack_with_columns
from nested_mil_tf.training.tagging import without_untagged_view
from nested_mil_tf.training.target_setup import learning_problem
from nested_mil_tf.trials.candidates import Candidate
from nested_mil_tf.trials.privileged import first_config, slack_lambdas, try_slack_stream
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.search import Recipe, Search
from nested_mil_tf.trials.sentences import SentenceReading
from tf_records.splitting.folds import FOLDS, Fold, FoldAssignment, single_fold

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingPlan:
    """How one target will be trained, by any recipe."""

    recipe: Recipe
    first_config: ModelConfig
    """The first that the recipe tries, whose features are needed in any case."""
    seed: int
    search_folds: int
    """How many folds the candidates are compared on. 1 stands for the validation split."""
    evidence_folds: int = 1
    """How many folds may score the winner of a search on the validation split."""
    sole_config: ModelConfig | None = None
    """The recipe's only config, if held-out cases choose nothing for it: no config, best epoch or
    penalty. Cross-validation may then do without inner folds."""
    deadline: float | None = None
    """When the time budget ends, by `time.monotonic`, if there is one."""
    expected_end: float | None = None
    """When a long recipe without a budget should be over."""
    sentences: SentenceReading | None = None
    searches_columns: Callable[[], bool] = lambda: False
    """Says, once the recipe has run, whether there is time to try more for the columns."""


def plan_training(
    workspace: Workspace, folder: TargetFolder, options: TrainOptions, other: OtherWork
) -> TrainingPlan:
    """Returns the plan of the recipe in `options`. That of `auto` is kept in the folder."""
    records = workspace.records
    config = folder.setup.config
    tagged_config = without_untagged_view(config, records) if folder.setup.tags_photos else config
    sentences = SentenceReading.offered(workspace, options)
    if sentences and options.text_encoder:
        with other.stopwatch.paused():  # A download is not counted.
            sentences.load(options.text_encoder)
        sentences.read_texts()
    # With few labels, held-out cases can't choose among configs.
    if options.recipe == "auto" and not needs_class_descriptions(records):
        problem = replace(learning_problem(records, options), task=workspace.task)
        auto = Auto(problem, config, options, workspace, folder.file(PLAN_FILE), other, sentences)
        return TrainingPlan(
            recipe=auto.recipe(tagged_config),
            first_config=auto.first_config,
            seed=options.seed,
            search_folds=auto.folds,
            evidence_folds=auto.evidence_folds,
            deadline=auto.ends_at,
            sentences=sentences,
            searches_columns=partial(auto.plan.takes, "greedy_trees"),
        )
    plan = fixed_plan(tagged_config, options, folder.setup.fixed_folds)
    seconds = expected_seconds(workspace, config, other)
    expected_end = time.monotonic() + seconds if seconds else None
    return replace(plan, first_config=config, expected_end=expected_end, sentences=sentences)


def fixed_plan(config: ModelConfig, options: TrainOptions, folds: int) -> TrainingPlan:
    """Returns the plan of `quick` and `paper`, which train one config.

    All that they may search is how to use privileged data. With several `folds`, every bag is held
    out once, and the model then trains on them all.
    """
    refits = folds > 1 or config.ends_on_all_bags
    first = replace(first_config(config, options), keep_best=not refits)
    lambdas = slack_lambdas(config, options)

    def recipe(search: Search) -> Candidate:
        best = search.attempt(first.label(), first)
        best = try_slack_stream(search, best, config, options, lambdas)
        return search.refitted(best) if refits else best

    # Held-out cases choose the best epoch of a single fold, a linear probe's penalty, and the slack
    # stream's lambda.
    has_a_choice = folds == 1 or config.is_linear_probe or len(lambdas) > 0
    sole_config = None if has_a_choice else first
    return TrainingPlan(recipe, config, options.seed, search_folds=folds, sole_config=sole_config)


def deal_folds(workspace: Workspace, split: Fold, plan: TrainingPlan) -> FoldAssignment:
    """Returns the one fold assignment of a model that learns from the bags of `split`.

    Its networks, column models, stack, tagger and calibration all use it, so that no group is on
    both sides of any fit.
    """
    if plan.search_folds > 1:
        count = plan.search_folds
    elif plan.evidence_folds > 1:
        count = plan.evidence_folds
    else:
        count = FOLDS
    bags = with_instances(workspace.records, np.sort(np.concatenate(split)))
    return FoldAssignment.deal(
        workspace.records, bags, plan.seed, count, followers=workspace.all_bags
    )


def fit_ensemble(
    runner: TrialRunner,
    plan: TrainingPlan,
    split: Fold,
    prefix: str = "",
    publish: Callable[[Candidate], None] | None = None,
) -> Ensemble:
    """Runs the recipe on the training and validation bags, and stacks any columns with its choice.

    The names of its trials begin with `prefix`. `publish` is given early, usable candidates.
    Without it the search is silent, as inside cross-validation.
    """
    records = runner.records
    split_with_instances = with_instances(records, split[0]), with_instances(records, split[1])
    folds = []
    if plan.search_folds > 1:
        folds = runner.workspace.folds.of_bags(np.sort(np.concatenate(split_with_instances)))
    # The validation split serves if the plan asks for it, or if the bags can't be dealt into folds.
    folds = folds or [single_fold(records, split_with_instances)]
    search = Search(runner, prefix, folds, announce=False, split=split_with_instances)
    if publish:
        search = replace(search, announce=True, publish=publish)
    candidate = plan.recipe(search)
    ensemble = Ensemble.of_candidate(candidate, search.leaderboard(candidate))

    if not records.schema.columns:
        return ensemble
    if should_use_pseudo_labels(records, ensemble):
        return stack_by_pseudo_labels(runner, ensemble, plan.sentences)
    if search.announce:
        _log.info("Fitting models of the columns, to stack with that of the photos.")
    options = ColumnOptions(plan.sentences, plan.searches_columns())
    return stack_with_columns(runner, ensemble, split, plan.seed, options)
