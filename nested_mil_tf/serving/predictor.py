"""The one path from photos to answers, which `evaluate`, `predict` and `export` all take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import tensorflow as tf

from nested_mil_tf.inputs import INPUTS, Encoder
from nested_mil_tf.methods.member import build_member
from nested_mil_tf.serving.doubts import doubts_from
from nested_mil_tf.serving.interface import Interface
from nested_mil_tf.serving.model import Model
from nested_mil_tf.serving.requests import OK, Request, read_request
from nested_mil_tf.stored.weights import Weights

ANSWER, EXPLAIN, BARE_PHOTO = "serving_default", "explain", "photo"

Outputs = dict[str, tf.Tensor]


class Predictor:
    """Always float32, and on every photo: fills and sampling belong to training."""

    def __init__(self, model: Model) -> None:
        self.model = model
        data = model.data
        self.members = []
        encoders: dict[str, Encoder] = {}
        for stored in model.members:
            design = replace(stored.blueprint.design, precision="float32")
            plan = stored.blueprint.encoder_plan
            encoder = INPUTS[data.input](data).stored_encoder(plan, design, stored.backbone)
            member = build_member(
                design, encoders.setdefault(encoder.key, encoder), model.task, data.sub_bags
            )
            Weights(member.network.variables).restore(stored.variables)
            self.members.append(member)
        self._encoders = list(encoders.values())
        frozen = [v for own in self._encoders for block in own.blocks for v in block.variables]
        learnt = [v for member in self.members for v in member.network.variables.values()]
        self.variables = [variable.value for variable in (*frozen, *learnt)]
        self.interface = Interface.of(data, any(own.takes_proposals for own in self._encoders))

    def signature(self, name: str) -> tf.types.experimental.ConcreteFunction:
        """Takes and gives tensors by name, as a SavedModel's signature does."""
        function, specs = self._signatures[name]
        return function.get_concrete_function(**specs)

    @property
    def signature_names(self) -> Sequence[str]:
        return list(self._signatures)

    @cached_property
    def _signatures(self) -> dict[str, tuple]:
        def traced(function: Callable[..., Outputs], specs: Mapping[str, tf.TensorSpec]) -> tuple:
            return tf.function(function, autograph=False), specs

        def answer(**inputs: tf.Tensor) -> Outputs:
            return self._answer(inputs, explain=False)

        def explain(**inputs: tf.Tensor) -> Outputs:
            return self._answer(inputs, explain=True)

        specs = self.interface.input_specs()
        signatures = {ANSWER: traced(answer, specs), EXPLAIN: traced(explain, specs)}
        if set(specs) == {"photos", "sub_bags"} and not self.interface.reads_sub_bags:

            def bare_photo(photo: tf.Tensor) -> Outputs:
                return self.signature(ANSWER)(photos=photo[:, None], sub_bags=photo[:, None])

            signatures[BARE_PHOTO] = traced(
                bare_photo, {"photo": tf.TensorSpec([None], tf.string, "photo")}
            )
        return signatures

    def _answer(self, inputs: Mapping[str, tf.Tensor], explain: bool) -> Outputs:
        request = read_request(inputs, self.interface, self._encoders)
        encoded = {
            encoder.key: encoder(instances, request.extras)
            for encoder, instances in zip(self._encoders, request.instances, strict=True)
        }
        embedded = [
            member.network.embed(encoded[member.encoder.key], request.slots, request.extras)
            for member in self.members
        ]

        def estimates_of(slots: tf.Tensor) -> tf.Tensor:
            scores = [
                member.network.scores(own, slots, request.extras)
                for member, own in zip(self.members, embedded, strict=True)
            ]
            counts = tf.reduce_sum(tf.cast(slots >= 0, tf.int32), axis=2)
            has_any = tf.reduce_any(slots >= 0, axis=[1, 2])[:, None]
            return tf.where(has_any, self.estimates(scores, counts), self.model.calibration.prior)

        estimates = estimates_of(request.slots)
        outputs = self._decided(estimates, request)
        if explain:
            outputs |= self._effects(estimates, estimates_of, request)
            outputs |= self._winners(embedded[0], request)
            outputs["photo_status"] = request.photo_status
        return outputs

    def estimates(self, scores: Sequence[tf.Tensor], counts: tf.Tensor) -> tf.Tensor:
        """From each member's [bags, outputs]."""
        weighted = [m.weight * own for m, own in zip(self.model.members, scores, strict=True)]
        return self.model.calibration.estimates(tf.add_n(weighted), doubts_from(counts))

    def _decided(self, estimates: tf.Tensor, request: Request) -> Outputs:
        task, decision = self.model.task, self.model.calibration.decide(estimates)
        answered = request.status == OK

        def if_answered(output: tf.Tensor) -> tf.Tensor:
            marks = tf.reshape(answered, [-1] + [1] * (output.shape.rank - 1))
            return tf.where(marks, output, tf.zeros_like(output))

        present = tf.reduce_any(request.slots >= 0, axis=-1)
        return {
            **{name: if_answered(own) for name, own in task.served(estimates, decision).items()},
            **task.served_names(estimates),
            "review": self.model.needs_review(decision, present) | ~answered,
            "status": request.status,
            "photos_used": tf.reduce_sum(tf.cast(request.numbers >= 0, tf.int32), axis=1),
        }

    def _effects(
        self, estimates: tf.Tensor, estimates_of: Callable[[tf.Tensor], tf.Tensor], request: Request
    ) -> Outputs:
        """How much lower each estimate is without each sub-bag, and without each photo."""

        def effects(hidden: Callable[[tf.Tensor], tf.Tensor], count: tf.Tensor) -> tf.Tensor:
            each = tf.map_fn(
                lambda at: estimates - estimates_of(tf.where(hidden(at), -1, request.slots)),
                tf.range(count),
                fn_output_signature=tf.TensorSpec(estimates.shape),
            )
            # With nothing to hide, the loop can't know its results' shape.
            shape = tf.concat([[count], tf.shape(estimates)], axis=0)
            return tf.transpose(tf.reshape(each, shape), [1, 0, 2])

        count = len(self.interface.sub_bags)
        outputs = {"sub_bag_effects": effects(lambda at: tf.range(count)[:, None] == at, count)}
        if self.interface.instances.explains_instances:
            outputs["photo_effects"] = effects(
                lambda at: request.slots == request.numbers[:, at, None, None],
                tf.shape(request.numbers)[1],
            )
        return outputs

    def _winners(self, embedded: tf.Tensor, request: Request) -> Outputs:
        """The photo or vector, and the region, that decides each output in the first member."""
        winners = dict(self.members[0].network.winners(embedded, request.slots, request.extras))
        if "instance" in winners:
            places = tf.pad(request.numbers, [[0, 0], [0, 1]])
            is_winner = tf.cast(places[:, None] == winners["instance"][..., None], tf.int32)
            winners["instance"] = tf.argmax(is_winner, axis=-1, output_type=tf.int32)
        return {f"winning_{name}": tensor for name, tensor in winners.items()}
