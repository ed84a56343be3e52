"""Choosing how to use privileged data: directly, or through the slack stream and at what lambda."""

from dataclasses import replace

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.trials.candidates import Candidate, best_of
from nested_mil_tf.trials.search import Search

_LAMBDAS = (0.01, 0.1, 1.0)


def first_config(config: ModelConfig, options: TrainOptions) -> ModelConfig:
    """The design to search with: direct targets where they may be used, or else no slack yet."""
    if config.privileged == "boxes" and _method(options) != "slack":
        return replace(config, privileged_method="direct")
    return _plain(config)


def slack_lambdas(config: ModelConfig, options: TrainOptions) -> tuple[float, ...]:
    """The values to try; none if the slack stream is ruled out."""
    if config.privileged == "none" or _method(options) == "direct":
        return ()
    if options.slack_lambda is not None:
        return (options.slack_lambda,)
    # Against direct targets, which usually win by far, the likeliest value is trial enough.
    return _LAMBDAS[:1] if config.privileged == "boxes" and not _method(options) else _LAMBDAS


def with_slack(
    search: Search,
    best: Candidate,
    asked: ModelConfig,
    options: TrainOptions,
    lambdas: tuple[float, ...],
) -> Candidate:
    """Tries each lambda from one shared first phase. `best` stays if it wins and is allowed to."""
    if not lambdas or (asked.privileged == "boxes" and not best.config.can_use_boxes):
        return best
    plain = search.attempt(
        f"{_plain(best.config).label()}, no privileged data", _plain(best.config)
    )
    configs = [
        replace(plain.config, privileged=asked.privileged, slack_lambda=value) for value in lambdas
    ]
    slack = [search.attempt(config.label(), config, plain) for config in configs]
    allowed = [best] if best.config.privileged != "none" else []
    if not (options.privileged or _method(options)):
        allowed.append(plain)
    return best_of([*allowed, *slack])


def _method(options: TrainOptions) -> str | None:
    asks_for_slack = options.slack_lambda is not None or options.slack_output is not None
    by_default = "slack" if asks_for_slack or options.recipe == "paper" else None
    return options.privileged_method or by_default


def _plain(config: ModelConfig) -> ModelConfig:
    return replace(config, privileged="none", privileged_method="slack", slack_lambda=0.0)
