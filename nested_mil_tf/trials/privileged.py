"""Choosing how to use privileged data: directly, or through the slack stream and at what lambda."""

from dataclasses import replace

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.trials.candidates import Candidate, best_of
from nested_mil_tf.trials.search import Search

# The weights of the slack loss to try. The one that is likeliest to win comes first.
SLACK_LAMBDAS = (0.01, 0.1, 1.0)


def first_config(config: ModelConfig, options: TrainOptions) -> ModelConfig:
    """Returns the config that a search starts with, which does not use the slack stream.

    Boxes are used as direct targets, unless the options require the slack stream. Otherwise the
    config has no privileged data, until `try_slack_stream` adds it.
    """
    if config.privileged == "boxes" and _required_method(options) != "slack":
        return replace(config, privileged_method="direct")
    return _without_privileged_data(config)


def slack_lambdas(config: ModelConfig, options: TrainOptions) -> tuple[float, ...]:
    """Returns the weights of the slack loss to try, or none if the slack stream is ruled out."""
    method = _required_method(options)
    if config.privileged == "none" or method == "direct":
        return ()
    if options.slack_lambda is not None:
        return (options.slack_lambda,)
    if config.privileged == "boxes" and method is None:
        # Direct targets usually beat the slack stream by far, so one lambda is enough to check.
        return SLACK_LAMBDAS[:1]
    return SLACK_LAMBDAS


def try_slack_stream(
    search: Search,
    best: Candidate,
    asked: ModelConfig,
    options: TrainOptions,
    lambdas: tuple[float, ...],
) -> Candidate:
    """Tries the slack stream at each lambda, and returns the best that the options allow.

    All go on from one trial of `best`'s config without privileged data. `asked` is the config that
    the run started from, which says what kind of privileged data there is.
    """
    if not lambdas or (asked.privileged == "boxes" and not best.config.sees_regions):
        return best
    plain_config = _without_privileged_data(best.config)
    plain = search.attempt(f"{plain_config.label()}, no privileged data", plain_config)
    # The slack candidates compete with `best` if it uses boxes directly, and with `plain` unless
    # the options insist on privileged data.
    allowed = []
    if best.config.privileged != "none":
        allowed.append(best)
    if not (options.privileged or _required_method(options)):
        allowed.append(plain)
    for slack_lambda in lambdas:
        config = replace(plain.config, privileged=asked.privileged, slack_lambda=slack_lambda)
        allowed.append(search.attempt(config.label(), config, after=plain))
    return best_of(allowed)


def _required_method(options: TrainOptions) -> str | None:
    """Returns "slack" or "direct" if the options settle that, and None if validation decides."""
    if options.privileged_method:
        return options.privileged_method
    has_slack_flag = options.slack_lambda is not None or options.slack_output is not None
    return "slack" if has_slack_flag or options.recipe == "paper" else None


def _without_privileged_data(config: ModelConfig) -> ModelConfig:
    """Returns the config without privileged data, and with fixed values for what then has no use.

    So configs that differed only in those are equal, and a search trains them once.
    """
    return replace(config, privileged="none", privileged_method="slack", slack_lambda=0.0)
