"""The one path from photos to answers, which `evaluate`, `predict` and `export` all take."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import Precision
from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.inputs import INPUTS
from nested_mil_tf.export.wording import worded
from nested_mil_tf.inference.answering import Answerer, Outputs, merged
from nested_mil_tf.inference.interface import ANSWER, DESCRIBE, EFFECTS, EXPLAIN, TO_TAG, Interface
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.requests import Request, input_specs, read_request
from nested_mil_tf.inference.review_share import asked_share
from nested_mil_tf.inference.signatures import Signatures
from nested_mil_tf.methods.member import MemberSpec
from nested_mil_tf.tabular.encoder import ReadCells
from nested_mil_tf.train_loop.machine import best_precision
from tf_records.errors import InputError

_log = logging.getLogger(__name__)

BARE_PHOTO = "photo"
_DESCRIPTIONS = ("photo_prints", "photo_oddness")


class Predictor(Signatures):
    """Of a model for each target. It sees every photo: fills and sampling belong to training."""

    def __init__(self, *models: TargetModel, precision: Precision | None = "float32") -> None:
        """Only backbones have a `precision`. With None, each keeps that of training."""
        first = models[0]
        if precision not in (None, "float32"):
            _check_pays(first, precision)
        self.models, self._precision = models, precision
        self.encoders: dict[str, Encoder] = {}
        self.answerers = [Answerer(model, self._encoder) for model in models]
        self.members = [member for own in self.answerers for member in own.members]
        encoders = self.encoders.values()
        frozen = [v for own in encoders for block in own.blocks for v in block.variables]
        learnt = [v for member in self.members for v in member.network.variables.values()]
        self.variables = [variable.value for variable in (*frozen, *learnt)]
        self.interface = Interface.of(
            first.data,
            targets=[model.target for model in models],
            takes_proposals=any(encoder.takes_proposals for encoder in encoders),
            columns=first.data.columns
            if any(own.stack or own.data.class_descriptions for own in models)
            else (),
            tags_photos=first.tagger is not None,
            tagging_accuracy=first.tagger.accuracy if first.tagger else None,
            copy_bar=first.copy_bar,
            review_share=asked_share(models),
            model_id=first.id,
        )

    def _encoder(self, blueprint: MemberSpec, backbone: Backbone | None) -> Encoder:
        """Those that would give the same features are one."""
        data, config = self.models[0].data, blueprint.config
        if self._precision:
            config = replace(config, precision=self._precision, may_quantise=False)
        made = INPUTS[data.input](data).stored_encoder(blueprint.encoder_plan, config, backbone)
        return self.encoders.setdefault(made.key, made)

    def signature(self, name: str) -> tf.types.experimental.ConcreteFunction:
        function, specs = self._signatures[name]
        return function.get_concrete_function(**specs)

    @property
    def signature_names(self) -> Sequence[str]:
        return [name for name in self._signatures if name != EFFECTS]

    @cached_property
    def _signatures(self) -> dict[str, tuple]:
        def traced(function: Callable[..., Outputs], specs: Mapping[str, tf.TensorSpec]) -> tuple:
            return tf.function(function, autograph=False), specs

        def describe(**inputs: tf.Tensor) -> Outputs:
            return self._answer(inputs, explain=False)

        def answer(**inputs: tf.Tensor) -> Outputs:
            # A server's replies would be mostly prints.
            outputs = self.signature(DESCRIBE)(**inputs)
            return {name: own for name, own in outputs.items() if name not in _DESCRIPTIONS}

        def explain(**inputs: tf.Tensor) -> Outputs:
            return self._answer(inputs, explain=True, locate=True)

        def effects_alone(**inputs: tf.Tensor) -> Outputs:
            return self._answer(inputs, explain=True)

        specs = input_specs(self.interface)
        signatures = {ANSWER: traced(describe, specs), EXPLAIN: traced(explain, specs)}
        signatures[EFFECTS] = traced(effects_alone, specs)
        if self.interface.describes_photos:
            signatures |= {DESCRIBE: signatures[ANSWER], ANSWER: traced(answer, specs)}
        if set(specs) == {"photos", "sub_bags"} and not self.interface.reads_sub_bags:

            def bare_photo(photo: tf.Tensor) -> Outputs:
                return self.signature(ANSWER)(photos=photo[:, None], sub_bags=photo[:, None])

            signatures[BARE_PHOTO] = traced(
                bare_photo, {"photo": tf.TensorSpec([None], tf.string, "photo")}
            )
        return signatures

    def _answer(
        self, inputs: Mapping[str, tf.Tensor], explain: bool, locate: bool = False
    ) -> Outputs:
        read = read_request(inputs, self.interface, self._instances)
        instances = dict(zip(self.encoders, read.instances, strict=True))
        encoded = {key: self._encoded(key, own, read.request) for key, own in instances.items()}
        pixels = instances if locate else {}
        numeric = self.numeric(read.request, encoded, self.cells(inputs), explain, pixels)
        of_photos = {"photo_status": read.photo_status} if explain else {}
        return worded(numeric, self.models, read) | of_photos

    def cells(self, inputs: Mapping[str, tf.Tensor]) -> list[ReadCells | None]:
        """For each target."""
        stacks = (model.stack for model in self.models)
        return [own.experts.encoder.read(inputs["columns"]) if own else None for own in stacks]

    def numeric(
        self,
        request: Request,
        encoded: Tensors,
        cells: Sequence[ReadCells | None],
        explain: bool,
        pixels: Tensors,
    ) -> Outputs:
        """`encoded` and any `pixels` are by encoder's key."""
        return merged(
            {
                own.model.target.prefix: own(
                    request, encoded, its_cells, explain, pixels.get(own.members[0].encoder.key)
                )
                for own, its_cells in zip(self.answerers, cells, strict=True)
            }
        )

    def _instances(self, inputs: Tensors, places: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        kind = INPUTS[self.interface.input](self.interface)
        return kind.read(inputs, places, list(self.encoders.values()))

    def _encoded(self, key: str, instances: tf.Tensor, request: Request) -> tf.Tensor:
        """An encoder that only tags runs only if a photo lacks its view."""
        encoder = self.encoders[key]
        if any(member.encoder is encoder for member in self.members):
            return encoder(instances, request.extras)
        return tf.cond(
            tf.reduce_any((request.sub_bags == TO_TAG) & (request.numbers >= 0)),
            lambda: encoder(instances, {}),
            lambda: tf.zeros([tf.shape(instances)[0], encoder.feature_width]),
        )


def _check_pays(model: TargetModel, precision: Precision | None) -> None:
    if not any(member.backbone for member in model.members):
        raise InputError(f"--precision={precision} is for a backbone, and this model has none.")
    if best_precision() != precision:
        _log.warning("This machine only emulates %s, which is slower than float32.", precision)
