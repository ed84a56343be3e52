"""MIML-FCN+, as a Keras model for each of its two streams."""

from collections.abc import Iterator, Sequence
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.catalogue import load_backbone, spec_for
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.regions import RegionEncoder
from nested_mil_tf.encoders.vectors import VectorEncoder
from nested_mil_tf.layers.pooling_layers import MaxPooling
from nested_mil_tf.methods.miml.boxes import BoxExtras, is_annotated, match_regions
from nested_mil_tf.methods.miml.captions import CaptionExtras, sentence_width
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.method import region_pooling_defaults
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.methods.miml.privileged import new_slack_stream
from nested_mil_tf.methods.miml.stream import Stream
from nested_mil_tf.parts.base import (
    BATCHES_TO_ADAPT_ON,
    Elements,
    PaperNetwork,
    checked_config,
    checked_names,
    input_specs,
)
from nested_mil_tf.parts.layers import PiPooling
from nested_mil_tf.tasks import Task
from nested_mil_tf.tasks.several_labels import SeveralLabels
from nested_mil_tf.train_loop.feeds import Batch, Feed, on_host
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import BatchPlan, Fill, Sampling
from tf_records.records import Records


class MimlModels(PaperNetwork):
    """The two streams. Each takes instances [bags, instances, width] and marks of those present.

    Attributes:
        loss_stream: gives F(X), [bags, labels].
        slack_stream: gives F*(X*), [bags, labels], or is None. With boxes its third input marks,
            for each label, the instances that lie on a box of it.
    """

    batches_by_configuration = False

    def __init__(
        self,
        network: MimlNetwork,
        encoder: Encoder,
        task: Task,
        slack: Stream | None = None,
        target: str = "",
    ) -> None:
        super().__init__(encoder, task, target)
        self._network = network
        self._slack = slack
        self._config = network.config
        inputs = _stream_inputs(network.stream)
        maxima = MaxPooling()(network.stream(*inputs), inputs[1])
        self.loss_stream = keras.Model(inputs, network.class_scores(maxima), name="loss_stream")
        self.slack_stream = self._slack_model(slack) if slack else None

    def _slack_model(self, slack: Stream) -> keras.Model:
        """Returns the stream with PI pooling for boxes, or with max pooling for captions."""
        instances, present = _stream_inputs(slack)
        scores = slack(instances, present)
        if self._config.privileged == "captions":
            inputs = (instances, present)
            return keras.Model(inputs, MaxPooling()(scores, present), name="slack_stream")
        on_box = keras.Input((None, slack.outputs), dtype="bool", name="on_box")
        pooled = PiPooling()(scores, present, on_box)
        return keras.Model((instances, present, on_box), pooled, name="slack_stream")

    def adapt(self, dataset: tf.data.Dataset) -> None:
        """Standardises the loss stream's instances, and with privileged data the slack stream's."""
        batches = list(dataset.take(BATCHES_TO_ADAPT_ON).as_numpy_iterator())
        instances = [padded[present] for (padded, present), *_ in batches]
        self._network.stream.standardiser.adapt(instances, self.encoder.same_units)
        if self._slack and len(batches[0]) > 2:
            privileged = [padded[present] for _, _, (padded, present, *_), _ in batches]
            self._slack.standardiser.adapt(privileged, same_units=True)

    def sampling(
        self, records: Records, slots: Sequence[int] | None, fill: Fill | None
    ) -> Sampling:
        """Returns the sampling with these slots, or else with one for every instance."""
        if fill:
            raise InputError(f"fill={fill!r} is for the nested network. Leave it out.")
        return Sampling(slots or records.counts.max(axis=0).tolist())

    def element_spec(self, privileged: bool) -> tuple:
        spec = input_specs(self.loss_stream), self.targets_spec
        if not privileged:
            return spec
        if not self.slack_stream:
            raise InputError(
                "privileged=True needs a slack stream. Give `miml_network` privileged='boxes' or "
                "privileged='captions'."
            )
        return *spec, input_specs(self.slack_stream), tf.TensorSpec([None], tf.float32)

    def elements(
        self, records: Records, bags: np.ndarray, feed: Feed, sampling: Sampling, privileged: bool
    ) -> Elements:
        load_privileged = self._privileged_extras(records, bags) if privileged else None

        def elements(plans: Sequence[BatchPlan]) -> Iterator[tuple]:
            for plan, batch in zip(plans, feed(plans), strict=True):
                extras = dict(batch.extras)
                if load_privileged:
                    extras |= load_privileged(plan)
                yield self._element(on_host(batch._replace(extras=extras)))

        return elements

    def _privileged_extras(self, records: Records, bags: np.ndarray) -> BoxExtras | CaptionExtras:
        kind = self._config.privileged
        if not any(getattr(records.entries[bag], f"has_{kind}") for bag in bags):
            raise InputError(f"privileged=True: these cases of {records.folder} have no {kind}.")
        if kind == "boxes":
            return BoxExtras(records, bags, self.classes)
        return CaptionExtras(records, bags, self._config.caption_encoder)

    def _element(self, batch: Batch) -> tuple:
        """Returns the loss stream's inputs and the targets.

        Privileged data adds the slack stream's inputs, and a 1 for each bag that has such data.
        """
        network = self._network
        extras = batch.extras
        embedded = network.embed(batch.instances, batch.slots, extras)
        rows = network.rows_by_bag(embedded, batch.slots, extras)
        instances = tf.gather(tf.reshape(embedded, [-1, network.width]), tf.maximum(rows, 0))
        inputs = tf.cast(instances, tf.float32), rows >= 0
        if "boxes" in extras:
            matches = match_regions(network.corners(embedded, extras), extras, rows, each_box=False)
            on_box = matches.on_box & (batch.targets[:, None] > 0)
            return inputs, batch.targets, (*inputs, on_box), is_annotated(extras, batch.slots)
        if "captions" in extras:
            captions = extras["captions"], extras["has_caption"]
            has_captions = tf.cast(tf.reduce_any(extras["has_caption"], axis=1), tf.float32)
            return inputs, batch.targets, captions, has_captions
        return inputs, batch.targets


def miml_network(
    instances: int | str,
    labels: Sequence[str],
    *,
    image_size: int | None = None,
    privileged: Literal["none", "boxes", "captions"] = "none",
    caption_encoder: str = MimlConfig.caption_encoder,
    layer_pairs: int = 1,
    filters: int = 2048,
    neighbours: int = 0,
    dropout: float = 0.0,
    seed: int = 0,
) -> MimlModels:
    """Returns a new MIML-FCN+, with a slack stream if it has `privileged` data.

    Args:
        instances: the width of feature vectors, or what `--backbone` takes. That backbone is
            frozen, and the instances are its features of a photo's regions.
    """
    settings = {
        "privileged": privileged,
        "caption_encoder": caption_encoder,
        "layer_pairs": layer_pairs,
        "filters": filters,
        "neighbours": neighbours,
        "dropout": dropout,
        "seed": seed,
    }
    encoder: Encoder
    if isinstance(instances, str):
        size = image_size or spec_for(instances).region_size
        settings |= {"backbone": instances, "image_size": size} | region_pooling_defaults(instances)
        config = checked_config(MimlConfig, **settings)
        backbone = load_backbone(instances, size, seed, config.dense_layers)
        encoder = RegionEncoder.planned(config, backbone)
    elif image_size or privileged == "boxes":
        raise InputError("image_size and boxes are for photos. Name a backbone as the instances.")
    else:
        config = checked_config(MimlConfig, **settings)
        encoder = VectorEncoder(config=config, width=instances)

    task = SeveralLabels(checked_names("labels", labels))
    network = MimlNetwork(config, encoder, task)
    if privileged == "none":
        return MimlModels(network, encoder, task)
    width = sentence_width(caption_encoder) if privileged == "captions" else network.width
    return MimlModels(network, encoder, task, new_slack_stream(config, width, task.outputs))


def _stream_inputs(stream: Stream) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    instances = keras.Input((None, stream.width), name="instances")
    return instances, keras.Input((None,), dtype="bool", name="present")
