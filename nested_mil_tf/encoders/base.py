"""The two base classes of this folder: `Input`, a kind of instance, and `Encoder`.

"Extras" are arrays by name that go with a batch's instances. An encoder reads only "regions": the
region proposals that a user brings.

A request is what a SavedModel is called with. Its tensors are [bags, places, ...], padded to the
largest bag. A place is an instance's index within its case: a case's third photo is in place 2.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.embedders import Embedder, EmbedderSpec, InstanceBatch, Part
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.feature_store import FeatureStore
from tf_records.bag import Bag
from tf_records.errors import InputError, listing
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.pipeline.loaded import LoadedBatch
from tf_records.records import Records
from tf_records.schema import Schema
from tf_records.tables.table import column_key

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

Tensors: TypeAlias = Mapping[str, "tf.Tensor"]
InstanceLoader: TypeAlias = Callable[[Sequence[BatchPlan]], Iterable[LoadedBatch]]
"""Loads the instances [instances, ...] of each planned batch, and fills its slots."""
ExtrasLoader: TypeAlias = Callable[[BatchPlan], Mapping[str, np.ndarray]]
"""Gives, by name, what a planned batch has beside its instances, such as region proposals."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Encoder(ABC):
    """Is the frozen part of a member, which turns an instance into features.

    The fields that a subclass adds, such as which blocks to read, are its "plan", which is no
    `BatchPlan`. Models store the plan by those fields' names, so the names must not change.
    """

    kind: ClassVar[str]
    """Names the subclass in a stored plan."""
    has_regions: ClassVar[bool] = False
    """Whether it gives features for parts of a photo: regions or squares."""
    same_units: ClassVar[bool]
    """Whether its features share one scale, as a backbone's do and a user's vectors may not."""

    config: ModelConfig
    backbone: Backbone | None = None

    def plan(self) -> dict[str, Any]:
        """Returns the JSON from which `Input.stored_encoder` makes this encoder again."""
        added_fields = fields(self)[len(fields(Encoder)) :]
        settings = {field.name: getattr(self, field.name) for field in added_fields}
        return {"kind": self.kind, **settings}

    @property
    def frozen(self) -> bool:
        """Whether it gives features. If its backbone is fine-tuned, pixels pass through instead."""
        return not self.config.fine_tune

    @property
    @abstractmethod
    def feature_width(self) -> int:
        """Returns the number of features of one instance, or of one region."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Returns a text that is equal for encoders that give the same features."""

    @property
    def blocks(self) -> Sequence[keras.Model]:
        """Returns the backbone's blocks that it runs itself, and that never learn."""
        return []

    @property
    def takes_proposals(self) -> bool:
        """Whether its regions are proposals: boxes that the user gives with each photo."""
        return False

    @abstractmethod
    def __call__(self, instances: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Encodes inside a graph: from instances as `raw` loads them to a network's input."""

    # Training reads instances from the records, by row.

    @abstractmethod
    def raw(self, records: Records, rows: np.ndarray) -> InstanceLoader:
        """Returns a loader of batches of these rows before encoding, such as cropped pixels."""

    @abstractmethod
    def feature_store(
        self, records: Records, rows: np.ndarray, workers: EncodingWorkers
    ) -> FeatureStore:
        """Returns the features of these rows, each computed once. It must be `frozen`."""

    def encoded(
        self, records: Records, rows: np.ndarray, workers: EncodingWorkers
    ) -> InstanceLoader:
        """Returns a loader of these rows as a network takes them: by default, as features."""
        return self.feature_store(records, rows, workers)

    def extras(self, records: Records) -> Sequence[ExtrasLoader]:
        """Returns the loaders of a batch's extras. Most encoders need none."""
        return ()

    # Prediction embeds the instances of prepared bags.

    @property
    @abstractmethod
    def spec(self) -> EmbedderSpec:
        """Returns what an embedder needs to know of it: sizes, and the names of its parts."""

    def parts(self) -> dict[str, Part]:
        """Returns its backbone's work as functions that LiteRT can run, by the names in `spec`."""
        return {}

    @abstractmethod
    def embedder(self) -> Embedder:
        """Returns an embedder that computes features: by LiteRT on a CPU, or else by Keras."""

    def convert_ahead(self) -> None:  # noqa: B027 (most encoders have nothing to convert)
        """Leaves any LiteRT file that `embedder` needs in the cache."""

    def cached_embedder(
        self, records: Records, rows: np.ndarray, workers: EncodingWorkers
    ) -> Embedder:
        """Returns an embedder for the instances of these rows, which uses the cache if it can.

        This default has no cache to use, so it ignores its arguments.
        """
        return self.embedder()

    def pixel_embedder(self) -> Embedder:
        """Returns an embedder that gives the backbone's input, cropped pixels, and does not run it.

        Without a backbone, that is the usual embedder.
        """
        return self.embedder()


@dataclass(frozen=True)
class Input(ABC):
    """Is a kind of instance that bags may hold. `INPUTS` lists the kinds."""

    schema: Schema

    noun: ClassVar[str]
    """What messages call one instance."""
    needs_backbone: ClassVar[bool]
    explains_instances: ClassVar[bool]
    """Whether `--explain` gives each instance an effect, which takes one more answer for each."""
    encoders: ClassVar[Sequence[type[Encoder]]]

    @property
    @abstractmethod
    def instances_per_request(self) -> int:
        """Returns how many instances are worked on at once."""

    @abstractmethod
    def described(self) -> str:
        """Returns what messages call its instances: "photos", or "vectors of width 128".

        `describe_instances` gives the same words for a bag, and the two are compared.
        """

    def check_features(self, names: Sequence[str], source: str) -> None:
        """Raises an InputError if the vectors' columns in `source` are not those of training.

        The `names` must be in the same order too. If either side has no names, nothing is checked.
        """
        trained_names = self.schema.feature_names
        if not (trained_names and names):
            return
        trained_keys = [column_key(name) for name in trained_names]
        keys = [column_key(name) for name in names]
        if keys == trained_keys:
            return
        missing = [name for name in trained_names if column_key(name) not in keys]
        added = [name for name in names if column_key(name) not in trained_keys]
        if missing or added:
            problem = f"It lacks {listing(missing) or 'none'}, and adds {listing(added) or 'none'}."
        else:
            problem = "They are in another order."
        raise InputError(
            f"{source} does not have the features that this model was trained on. {problem} Give "
            f"it these, as in training: {listing(trained_names)}."
        )

    @abstractmethod
    def plan_encoder(self, config: ModelConfig, backbone: Backbone | None) -> Encoder:
        """Chooses and plans the encoder of a new member."""

    def stored_encoder(
        self, plan: Mapping[str, Any], config: ModelConfig, backbone: Backbone | None
    ) -> Encoder:
        """Makes an encoder again from its stored `plan`."""
        settings = dict(plan)
        types_by_kind = {encoder_type.kind: encoder_type for encoder_type in self.encoders}
        encoder_type = types_by_kind[settings.pop("kind")]
        return encoder_type(config=config, backbone=backbone, **settings)

    # Prediction in Python.

    @abstractmethod
    def instances(self, bags: Sequence[Bag]) -> InstanceBatch:
        """Returns the instances of prepared bags, one bag after another."""

    def extras(self, bags: Sequence[Bag]) -> dict[str, np.ndarray]:
        """Returns the extras [instances, ...] of prepared bags. By default there are none."""
        return {}

    def embed(
        self, bags: Sequence[Bag], embedders: Mapping[str, Embedder]
    ) -> dict[str, np.ndarray]:
        """Returns each embedder's features [instances, ...] of prepared bags, under its key.

        All embedders take one batch before the next begins. So a photo is decoded once, and few
        are held decoded at a time.
        """
        instances = self.instances(bags)
        features: dict[str, list[np.ndarray]] = {key: [] for key in embedders}
        # Without any instance, one empty batch gives the results their shapes.
        for start in range(0, max(len(instances), 1), self.instances_per_request):
            batch = instances[start : start + self.instances_per_request]
            for key, embedder in embedders.items():
                features[key].append(embedder.embed(batch))
        return {key: np.concatenate(batches) for key, batches in features.items()}

    @abstractmethod
    def litert_embedder(self, spec: EmbedderSpec, stem: str) -> Embedder:
        """Returns an embedder that runs the files that `write_litert_files` wrote at `stem`."""

    # A SavedModel's request, in which each tensor is [bags, places, ...].

    @abstractmethod
    def arrays(self, bags: Sequence[Bag]) -> dict[str, np.ndarray]:
        """Returns the bags' values for a request, by its tensors' names, as [instances, ...].

        The caller pads them to [bags, places, ...].
        """

    @abstractmethod
    def specs(self, reads_sub_bags: bool) -> dict[str, tf.TensorSpec]:
        """Returns the shape and dtype of one instance's entry in each of a request's tensors.

        `reads_sub_bags` says whether the model needs each instance's view.
        """

    @abstractmethod
    def given(self, request: Tensors) -> tf.Tensor:
        """Returns booleans [bags, places]: True for a request's instances, False for padding."""

    @abstractmethod
    def read(
        self, request: Tensors, places: tf.Tensor, encoders: Sequence[Any]
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Reads some of a request's instances, inside a graph.

        Args:
            places: [n, 2], the bag and the place of each instance to read.

        Returns:
            For each encoder, the usable instances as it takes them. And strings [n]: each
            instance's status, which is "ok" or says why it is unusable.
        """
