"""The one path from photos to answers, which `evaluate`, `predict` and `export` all take."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import tensorflow as tf

from nested_mil_tf.checks.reasons import (
    NO_ANSWER,
    PHOTOS_REJECTED,
    UNFAMILIAR_CASE,
    much_was_rejected,
    review_outputs,
)
from nested_mil_tf.design import Precision
from nested_mil_tf.features.backbones.backbone import Backbone
from nested_mil_tf.features.base import Encoder, Tensors
from nested_mil_tf.features.inputs import INPUTS
from nested_mil_tf.methods.member import Blueprint, build_member
from nested_mil_tf.model.cases import Cases
from nested_mil_tf.model.effects import effects
from nested_mil_tf.model.interface import Interface
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.requests import OK, TO_TAG, UNKNOWN_SUB_BAG, Request, read_request
from nested_mil_tf.model.screens import screened, view_to_ask_for
from nested_mil_tf.model.telling_regions import telling_regions
from nested_mil_tf.stored.weights import Weights
from nested_mil_tf.training.machine import best_precision
from tf_records.errors import InputError

_log = logging.getLogger(__name__)

ANSWER, DESCRIBE, EXPLAIN, BARE_PHOTO = "serving_default", "describe", "explain", "photo"
EFFECTS = "effects"
"""As EXPLAIN, without the second pass of a backbone that finds places. It is not exported."""
_DESCRIPTIONS = ("photo_prints", "photo_oddness")

Outputs = dict[str, tf.Tensor]


class Predictor:
    """On every photo: fills and sampling belong to training. Only backbones have a `precision`."""

    def __init__(self, model: Model, precision: Precision = "float32") -> None:
        if precision != "float32":
            _check_pays(model, precision)
        self.model, self._precision = model, precision
        self._encoders: dict[str, Encoder] = {}
        self.members = []
        for stored in model.members:
            encoder = self._encoder(stored.blueprint, stored.backbone)
            design = replace(stored.blueprint.design, precision=self._precision)
            self.members.append(build_member(design, encoder, model.task, model.data.sub_bags))
            Weights(self.members[-1].network.variables).restore(stored.variables)
        tagger = model.tagger
        self.tagging_encoder = self._encoder(tagger.blueprint, tagger.backbone) if tagger else None
        encoders = self._encoders.values()
        frozen = [v for own in encoders for block in own.blocks for v in block.variables]
        learnt = [v for member in self.members for v in member.network.variables.values()]
        self.variables = [variable.value for variable in (*frozen, *learnt)]
        self.interface = Interface.of(
            model.data,
            takes_proposals=any(encoder.takes_proposals for encoder in encoders),
            columns=model.data.columns if model.stack else (),
            tags_photos=tagger is not None,
            tagging_accuracy=tagger.accuracy if tagger else None,
            copy_bar=model.copy_bar,
        )

    def _encoder(self, blueprint: Blueprint, backbone: Backbone | None) -> Encoder:
        """Those that would give the same features are one."""
        data, design = self.model.data, replace(blueprint.design, precision=self._precision)
        made = INPUTS[data.input](data).stored_encoder(blueprint.encoder_plan, design, backbone)
        return self._encoders.setdefault(made.key, made)

    def signature(self, name: str) -> tf.types.experimental.ConcreteFunction:
        """Takes and gives tensors by name, as a SavedModel's signature does."""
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

        specs = self.interface.input_specs()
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
        request = read_request(inputs, self.interface, list(self._encoders.values()))
        instances = dict(zip(self._encoders, request.instances, strict=True))
        keys = dict.fromkeys(member.encoder.key for member in self.members)
        encoded = {key: self._encoders[key](instances[key], request.extras) for key in keys}
        request = self._tagged(request, instances, encoded)
        cases = Cases(self.model, self.members, request, encoded)
        estimates = cases.estimates(cases.instances, cases.columns)
        screen = screened(self.model, cases, self.interface.describes_photos)
        outputs = self._decided(estimates, cases, screen.unfamiliar) | screen.photo_prints
        if explain:
            outputs |= screen.evidence
            names = tf.gather(list(self.interface.sub_bags), tf.maximum(request.sub_bags, 0))
            outputs |= effects(cases, estimates, self.interface)
            outputs["photo_sub_bags"] = tf.where(request.numbers >= 0, names, "")
            outputs["photo_status"] = request.photo_status
        if locate:
            pixels = instances[self.members[0].encoder.key]
            outputs |= self._winners(cases, pixels, estimates, outputs.get("photo_effects"))
        return outputs

    def _tagged(self, request: Request, instances: Tensors, encoded: Tensors) -> Request:
        tagger, encoder = self.model.tagger, self.tagging_encoder
        if not (tagger and encoder):
            return request
        places = tf.where((request.sub_bags == TO_TAG) & (request.numbers >= 0))
        numbers = tf.gather_nd(request.numbers, places)
        if encoder.key in encoded:
            tags = tagger(tf.gather(encoded[encoder.key], numbers))
        else:
            tags = tf.cond(
                tf.size(numbers) > 0,
                lambda: tagger(encoder(tf.gather(instances[encoder.key], numbers), {})),
                lambda: numbers,
            )
        return request._replace(
            sub_bags=tf.tensor_scatter_nd_update(request.sub_bags, places, tags)
        )

    def _decided(self, estimates: tf.Tensor, cases: Cases, unfamiliar: tf.Tensor) -> Outputs:
        task, decision, request = (
            self.model.task,
            self.model.calibration.decide(estimates),
            cases.request,
        )
        # Columns alone can answer a case, but not one whose photos were passed over for their view.
        answered = cases.has_any(cases.instances, cases.columns) & (
            request.status != UNKNOWN_SUB_BAG
        )

        def if_answered(output: tf.Tensor) -> tf.Tensor:
            marks = tf.reshape(answered, [-1] + [1] * (output.shape.rank - 1))
            return tf.where(marks, output, tf.zeros_like(output))

        used = tf.reduce_sum(cases.instances.counts, axis=1)
        present = cases.instances.counts > 0
        of_answer = self.model.review_reasons(decision, present) | {UNFAMILIAR_CASE: unfamiliar}
        reasons = {name: applies & answered for name, applies in of_answer.items()}
        reasons |= {
            PHOTOS_REJECTED: much_was_rejected(used, request.rejected),
            NO_ANSWER: ~answered,
        }
        return {
            **{name: if_answered(own) for name, own in task.served(estimates, decision).items()},
            **task.served_names(estimates),
            **review_outputs(reasons),
            "ask_for": view_to_ask_for(self.model, estimates, present, reasons),
            "status": tf.where(answered, OK, request.status),
            "photos_used": used,
        }

    def _winners(
        self, cases: Cases, pixels: tf.Tensor, estimates: tf.Tensor, photo_effects: tf.Tensor
    ) -> Outputs:
        """The photo or vector, and the region, that decides each output: in the first member that
        has winners of its own, or else the most telling ones of the first member."""
        request = cases.request
        own = (
            member.network.winners(embedded, cases.slots, request.extras)
            for member, embedded in zip(self.members, cases.embedded, strict=True)
        )
        found = next((winners for winners in own if winners), {})
        winners = dict(
            found or telling_regions(self.members[0], pixels, cases, estimates, photo_effects)
        )
        if "instance" in winners:
            places = tf.pad(request.numbers, [[0, 0], [0, 1]])
            is_winner = tf.cast(places[:, None] == winners["instance"][..., None], tf.int32)
            winners["instance"] = tf.argmax(is_winner, axis=-1, output_type=tf.int32)
        return {f"winning_{name}": tensor for name, tensor in winners.items()}


def _check_pays(model: Model, precision: Precision) -> None:
    if not any(member.backbone for member in model.members):
        raise InputError(f"--precision={precision} is for a backbone, and this model has none.")
    if best_precision() != precision:
        _log.warning("This machine only emulates %s, which is slower than float32.", precision)
