"""How long work would take, from what has been timed on this machine."""

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.search import clock, costs
from nested_mil_tf.search.deadline import OtherWork
from nested_mil_tf.train_loop.workspace import Workspace

MOST_RESCORED_PHOTOS = costs.MOST_RESCORED_PHOTOS


def expected_seconds(workspace: Workspace, config: ModelConfig, other: OtherWork) -> float:
    """Returns about how long a recipe without a budget takes, or 0 if it is not worth timing."""
    return clock.expected_seconds(costs.Costs(workspace), config, other)
