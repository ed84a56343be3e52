"""The papers' networks, layers and losses, for a researcher's own Keras code.

nested.py and miml.py wrap the networks that `train` uses, base.py has what those two share, and
trained.py opens a run's. own_backbone.py takes in a user's Keras model. datasets.py feeds the
networks from records, and layers.py has the single pieces.
"""

from nested_mil_tf.layers.pooling_layers import AttentionPooling, MaxPooling, MeanPooling
from nested_mil_tf.parts.datasets import dataset, describe
from nested_mil_tf.parts.layers import MimlStream, NeutralInstance, privileged_loss, square_loss
from nested_mil_tf.parts.miml import miml_network
from nested_mil_tf.parts.nested import nested_network
from nested_mil_tf.parts.trained import load_network

__all__ = [
    "AttentionPooling",
    "MaxPooling",
    "MeanPooling",
    "MimlStream",
    "NeutralInstance",
    "dataset",
    "describe",
    "load_network",
    "miml_network",
    "nested_network",
    "privileged_loss",
    "square_loss",
]
