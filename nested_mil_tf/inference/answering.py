"""The numeric part of the graph: from encoded instances and read cells to one model's outputs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce

import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.inputs import INPUTS
from nested_mil_tf.inference.cases import Cases, by_bag
from nested_mil_tf.inference.effects import effects
from nested_mil_tf.inference.hirescam import hirescam_regions
from nested_mil_tf.inference.interface import TO_TAG
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.requests import Request
from nested_mil_tf.methods.member import MemberSpec, build_member
from nested_mil_tf.review.base import Signs
from nested_mil_tf.review.reasons import CHECKS, UnfamiliarCase
from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.tabular.encoder import ReadCells

Outputs = dict[str, tf.Tensor]

_OF_THE_CASE = {
    **dict.fromkeys(["reasons", "odd_instances", "odd_columns"], tf.logical_or),
    "review_priority": tf.add,
    "ask_for": lambda first, second: tf.where(first >= 0, first, second),
    **dict.fromkeys(["answered", "photos_used", "photo_sub_bags", "photo_prints", "photo_oddness"]),
}
"""How the targets' outputs become one. None takes the first."""


class Answerer:
    """Names are positions here, and `worded` turns them into text."""

    def __init__(
        self, model: TargetModel, encoder_for: Callable[[MemberSpec, Backbone | None], Encoder]
    ) -> None:
        self.model, self.members = model, []
        for stored in model.members:
            encoder = encoder_for(stored.blueprint, stored.backbone)
            config = replace(stored.blueprint.config, precision=encoder.config.precision)
            self.members.append(build_member(config, encoder, model.task, model.data.sub_bags))
            Weights(self.members[-1].network.variables).restore(stored.variables)
        tagger = model.tagger
        self.tagging_encoder = encoder_for(tagger.blueprint, tagger.backbone) if tagger else None

    def __call__(
        self,
        request: Request,
        encoded: Tensors,
        cells: ReadCells | None,
        explain: bool,
        pixels: tf.Tensor | None = None,
    ) -> Outputs:
        """With the first member's `pixels`, an explanation has regions in whole photos too."""
        cases = self.cases(request, encoded, cells)
        request = cases.request
        estimates = cases.estimates(cases.instances, cases.columns)
        odd, prints = self._oddities(cases)
        outputs = self._decided(estimates, cases, odd) | prints
        if explain:
            outputs |= odd | effects(
                cases, estimates, INPUTS[self.model.data.input].explains_instances
            )
            outputs["photo_sub_bags"] = tf.where(request.numbers >= 0, request.sub_bags, -1)
            outputs |= self._winners(cases, pixels, estimates, outputs.get("photo_effects"))
        return outputs

    def cases(self, request: Request, encoded: Tensors, cells: ReadCells | None) -> Cases:
        """With a view for every photo."""
        to_tag = (request.sub_bags == TO_TAG) & (request.numbers >= 0)
        if self.model.tagger and self.tagging_encoder:
            tags = _by_place(self.model.tagger(encoded[self.tagging_encoder.key]), request)
            request = request._replace(sub_bags=tf.where(to_tag, tags, request.sub_bags))
        return Cases(self.model, self.members, request, encoded, cells, tf.reduce_any(to_tag, 1))

    def _oddities(self, cases: Cases) -> tuple[Outputs, Outputs]:
        """What is unlike training; and what the search for reuse needs of each photo."""
        model, request, odd, prints = self.model, cases.request, {}, {}
        if familiarity := model.familiarity:
            features = cases.overviews()
            oddness = _by_place(familiarity.oddness(features), request)
            odd["is_odd"], odd["odd_instances"] = familiarity.judge(oddness, request.numbers >= 0)
            if model.copy_bar is not None:
                prints["photo_prints"] = _by_place(familiarity.prints(features), request)
                prints["photo_oddness"] = oddness
        if model.stack and cases.cells:
            odd["odd_columns"] = model.stack.experts.encoder.strange(cases.cells)
        return odd, prints

    def _decided(self, estimates: tf.Tensor, cases: Cases, odd: Outputs) -> Outputs:
        model, request = self.model, cases.request
        decision = cases.calibrated(lambda own: own.decide(estimates))
        served = cases.calibrated(lambda own: model.task.served(own, estimates, decision))
        signs = Signs(
            # Columns alone can answer a case, but not one whose photos had an unknown view.
            answered=cases.has_any(cases.instances, cases.columns) & ~request.has_unknown_view,
            unsure=decision.unsure,
            present=cases.instances.counts > 0,
            odd_instances=odd.pop("is_odd", False),
            odd_columns=tf.reduce_any(odd["odd_columns"], 1) if "odd_columns" in odd else False,
            used=tf.reduce_sum(cases.instances.counts, axis=1),
            rejected=request.rejected,
        )

        reasons, never = model.reasons(signs), tf.zeros_like(signs.answered)
        marks = tf.stack([reasons.get(name, never) for name in CHECKS], axis=1)
        # No further photo would make an unfamiliar case familiar.
        could_settle = tf.reduce_any(marks, axis=1) & ~reasons[UnfamiliarCase.reason]
        return {
            **{n: by_bag(signs.answered, own, tf.zeros_like(own)) for n, own in served.items()},
            "review_priority": decision.priority,
            "answered": signs.answered,
            "reasons": marks,
            "ask_for": tf.where(could_settle, self._best_missing(estimates, signs.present), -1),
            "photos_used": signs.used,
        }

    def _best_missing(self, estimates: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        task, worth = self.model.task, self.model.view_worth
        classes = estimates if task.marks_classes else tf.zeros_like(estimates[:, : task.outputs])
        return worth.best_missing(classes, present) if worth else tf.constant(-1)

    def _winners(
        self, cases: Cases, pixels: tf.Tensor | None, estimates: tf.Tensor, photo_effects: tf.Tensor
    ) -> Outputs:
        """The photo or vector, and the region, that decides each output: in the first member that
        has winners of its own, or else the most telling ones of the first member."""
        request = cases.request
        own = (
            member.network.winners(embedded, cases.slots, request.extras)
            for member, embedded in zip(self.members, cases.embedded, strict=True)
        )
        winners = dict(next((found for found in own if found), {}))
        if not winners and pixels is not None:
            winners |= hirescam_regions(self.members[0], pixels, cases, estimates, photo_effects)
        if "instance" in winners:
            places = tf.pad(request.numbers, [[0, 0], [0, 1]])
            is_winner = tf.cast(places[:, None] == winners["instance"][..., None], tf.int32)
            winners["instance"] = tf.argmax(is_winner, axis=-1, output_type=tf.int32)
        return {f"winning_{name}": tensor for name, tensor in winners.items()}


def merged(by_prefix: Mapping[str, Outputs]) -> Outputs:
    """Each target's own outputs under its prefix, beside one of each that is about the case."""
    outputs, every = Outputs(), list(by_prefix.values())
    for prefix, own in reversed(list(by_prefix.items())):
        outputs |= {
            name if name in _OF_THE_CASE else prefix + name: one for name, one in own.items()
        }
    for name, combine in _OF_THE_CASE.items():
        if combine and name in outputs:
            outputs[name] = reduce(combine, [own[name] for own in every if name in own])
    in_doubt = [tf.reduce_any(own["reasons"], axis=1) for own in every]
    return outputs | {"in_doubt": tf.stack(in_doubt, axis=1)}


def _by_place(values: tf.Tensor, request: Request) -> tf.Tensor:
    """From [instances, ...] to [bags, photos, ...], with zeros for padding and unusable photos."""
    padding = [[1, 0], *[[0, 0]] * (values.shape.rank - 1)]
    return tf.gather(tf.pad(values, padding), request.numbers + 1)
