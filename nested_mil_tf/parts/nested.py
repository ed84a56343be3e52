"""The nested network, as a Keras model for each set of views."""

from collections.abc import Iterator, Sequence
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.catalogue import load_backbone, spec_for
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.methods.nested.config import NestedConfig, Pooling
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.neutral import neutral_fill_for
from nested_mil_tf.parts.base import (
    BATCHES_TO_ADAPT_ON,
    Elements,
    PaperNetwork,
    checked_config,
    checked_names,
    input_specs,
)
from nested_mil_tf.parts.own_backbone import own_backbone
from nested_mil_tf.settings import check_choice
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.train_loop.feeds import Feed
from tf_records.errors import InputError, listing
from tf_records.pipeline.batch_plans import BatchPlan, Fill, Sampling, default_slots
from tf_records.records import Records

Towers = Literal["separate", "shared"]


class NestedModels(PaperNetwork):
    """The towers and the head, and graphs that share their weights.

    Attributes:
        towers: each view's layer. Its `blocks` are its copy of the backbone.
        head: takes the views' pooled embeddings side by side.
    """

    batches_by_configuration = True

    def __init__(
        self, network: NestedNetwork, encoder: Encoder, views: Sequence[str], target: str = ""
    ) -> None:
        super().__init__(encoder, network.task, target)
        self._network = network
        self.views = tuple(views)
        self.towers = {view: network.tower_of(position) for position, view in enumerate(views)}
        self.head = network.head

    def graph(self, views: Sequence[str] | None = None) -> keras.Model:
        """Returns the model that has only these views' towers, or by default all.

        It takes instances [instances, ...], and slots [bags, views, slots] that hold an instance's
        position or -1. It gives logits [bags, classes]. A view that a bag lacks counts as zeros.
        """
        if views is None:
            return self._network.graph(None)
        if unknown := [view for view in checked_names("views", views) if view not in self.views]:
            raise InputError(f"The network has no view {unknown[0]!r}, only {listing(self.views)}.")
        return self._network.graph(tuple(view in views for view in self.views))

    def graph_for(self, slots: tf.Tensor) -> keras.Model:
        """Returns the model with the towers of just those views that a batch has."""
        has_view = np.asarray(slots).max(axis=(0, 2)) >= 0
        return self._network.graph(tuple(has_view.tolist()))

    def adapt(self, dataset: tf.data.Dataset) -> None:
        batches = dataset.take(BATCHES_TO_ADAPT_ON)
        embeddings = [self._network.run_blocks(*inputs).numpy() for inputs, _ in batches]
        self._network.standardise(embeddings)

    def sampling(
        self, records: Records, slots: Sequence[int] | None, fill: Fill | None
    ) -> Sampling:
        """Returns the sampling with these slots and this fill. A run's slots are the default."""
        config = self._network.config
        if tuple(records.schema.sub_bags) != self.views:
            raise InputError(
                f"{records.folder} has the views {listing(records.schema.sub_bags)}, and the "
                f"network has {listing(self.views)}. They must be the same, in the same order."
            )
        if fill == "optimization" and (self.encoder.frozen or config.pooling != "mean"):
            raise InputError(
                "fill='optimization' solves for photos that leave a mean unchanged, so it needs "
                "towers that take photos, and pooling='mean'. Use fill='masked'."
            )
        return Sampling(
            slots=slots or config.slots or default_slots(records),
            fill=fill or "masked",
            random_crops=not self.encoder.frozen,
        )

    def element_spec(self, privileged: bool) -> tuple:
        if privileged:
            raise InputError("privileged=True is for a network of MIML-FCN+. Leave it out.")
        return input_specs(self.graph()), self.targets_spec

    def elements(
        self, records: Records, bags: np.ndarray, feed: Feed, sampling: Sampling, privileged: bool
    ) -> Elements:
        if sampling.fill == "optimization":
            feed = neutral_fill_for(self._network, self.encoder).feed(feed)

        def elements(plans: Sequence[BatchPlan]) -> Iterator[tuple]:
            return (((batch.instances, batch.slots), batch.targets) for batch in feed(plans))

        return elements


def nested_network(
    backbone: keras.Layer | str,
    views: Sequence[str],
    classes: Sequence[str],
    *,
    image_size: int | None = None,
    towers: Towers = "separate",
    pooling: Pooling = "mean",
    head_width: int = 1024,
    dropout: float = 0.5,
    seed: int = 0,
) -> NestedModels:
    """Returns a new nested network, whose towers are copies of the backbone.

    Args:
        backbone: what `--backbone` takes, or a Keras model from pixels in [0, 255] to a vector, a
            map or tokens.
        image_size: by default the Keras model's, or the paper's for a backbone with a name.
    """
    check_choice("towers", towers, Towers)
    views = checked_names("views", views)
    if isinstance(backbone, str):
        copied = load_backbone(backbone, image_size or spec_for(backbone).paper_size, seed)
    else:
        copied = own_backbone(backbone, image_size)
    config = checked_config(
        NestedConfig,
        backbone=copied.name,
        image_size=copied.image_size,
        fine_tune=True,
        towers=towers,
        pooling=pooling,
        head_width=head_width,
        dropout=dropout,
        seed=seed,
    )
    encoder = WholePhotoEncoder.planned(config, copied)
    task = OneLabel(checked_names("classes", classes))
    return NestedModels(NestedNetwork(config, encoder, task, views, Devices()), encoder, views)
