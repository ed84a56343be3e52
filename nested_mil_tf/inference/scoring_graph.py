"""The one graph of numbers that scores and decides: from features and read cells to outputs.

A run traces it or keeps its LiteRT form, a light export holds that form, and a SavedModel wraps it
in a graph of bytes and strings. Classes, views and reasons are positions here, and not names.

A place is an instance's index within its case: a case's third photo is in place 2.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import Precision
from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.case_tensors import (
    CaseLayout,
    CaseTensors,
    has_any_input,
    where_case,
)
from nested_mil_tf.inference.explanations import explain
from nested_mil_tf.inference.hirescam import supports_hirescam
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.model_card import target_prefix
from nested_mil_tf.inference.scorers import NO_VIEW, TO_TAG
from nested_mil_tf.methods.member import Member, MemberSpec, build_member
from nested_mil_tf.review.reasons import Signs, UnfamiliarCase
from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.tabular.reader import ReadCells

Outputs = dict[str, tf.Tensor]
"""By name. Each is [cases, ...]."""


def _first(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Joins two targets' values of an output by keeping the first target's."""
    return first


def _first_view(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Joins two targets' views to ask for: the first target's, unless it asks for none."""
    return tf.where(first != NO_VIEW, first, second)


_WHOLE_CASE_OUTPUTS = {
    "answered": _first,
    "ask_for": _first_view,
    "odd_columns": tf.logical_or,
    "odd_instances": tf.logical_or,
    "photo_oddness": _first,
    "photo_prints": _first,
    "photo_sub_bags": _first,
    "photos_used": _first,
    "reasons": tf.logical_or,
    "review_priority": tf.add,
}
"""The outputs that a case has once, each with the way to join two targets' values of it."""


class GraphInputs(NamedTuple):
    """A batch of cases, once its photos are embedded and its cells are read."""

    layout: CaseLayout
    features: Tensors
    """By encoder key: [instances, ...]."""
    cells: Sequence[ReadCells | None]
    """For each target. None where its model has no columns."""
    pixels: Tensors
    """By encoder key: the photos to find regions in. Empty if no regions are wanted."""


class ScoringGraph:
    """A model's networks, with their weights. It sees every photo: sampling belongs to training."""

    def __init__(self, model: Model, precision: Precision | None = "float32") -> None:
        """Builds the backbones in this `precision`, or with None each in that of its training."""
        self.model = model
        self.precision = precision
        self.encoders: dict[str, Encoder] = {}
        """By key. Building the targets fills it, through `_shared_encoder`."""
        self.targets = [TargetGraph(target, self._shared_encoder) for target in model.targets]
        self.members = [member for target in self.targets for member in target.members]

    @property
    def variables(self) -> list[tf.Variable]:
        """Returns the weights of the frozen backbones, and then those of the networks."""
        variables = []
        for encoder in self.encoders.values():
            for block in encoder.blocks:
                variables += block.variables
        for member in self.members:
            variables += member.network.variables.values()
        return [variable.value for variable in variables]

    @property
    def hirescam_encoders(self) -> dict[str, Encoder]:
        """Returns the encoders, by key, whose pixels are needed to find regions in whole photos."""
        first_members = [target.members[0] for target in self.targets]
        supported = filter(supports_hirescam, first_members)
        return {member.encoder.key: member.encoder for member in supported}

    def only_tags(self, encoder: Encoder) -> bool:
        """Whether only the tagger uses this encoder, so that it need not run on tagged photos."""
        return all(member.encoder is not encoder for member in self.members)

    def outputs(self, inputs: GraphInputs, explains: bool) -> Outputs:
        """Returns the outputs of all targets."""
        by_prefix = {}
        for target, cells in zip(self.targets, inputs.cells, strict=True):
            cases = target.score(inputs.layout, inputs.features, cells)
            pixels = None
            if supports_hirescam(target.members[0]):
                pixels = inputs.pixels.get(target.members[0].encoder.key)
            by_prefix[target_prefix(target.model.spec)] = target.outputs(cases, explains, pixels)
        return _join_targets(by_prefix)

    def _shared_encoder(self, spec: MemberSpec, backbone: Backbone | None) -> Encoder:
        """Returns the encoder for `spec`, in the graph's precision, and adds it to `self.encoders`.

        If one with the same key is there, that one is returned, so a shared backbone runs only
        once.
        """
        config = spec.config
        if self.precision:
            config = replace(config, precision=self.precision, may_quantise=False)
        encoder = input_for(self.model.card).stored_encoder(spec.encoder_plan, config, backbone)
        return self.encoders.setdefault(encoder.key, encoder)


class _Unfamiliar(NamedTuple):
    """Booleans that mark what is unlike the training cases.

    Where the model lacks the check, `cases` is False and the others are None.
    """

    cases: tf.Tensor | bool
    """[cases]: by their photos or vectors."""
    instances: tf.Tensor | None
    """[cases, places]."""
    columns: tf.Tensor | None
    """[cases, columns]."""


class TargetGraph:
    """The part of the scoring graph that answers one target."""

    def __init__(
        self, model: TargetModel, encoder_for: Callable[[MemberSpec, Backbone | None], Encoder]
    ) -> None:
        """Builds each member's network on the encoder from `encoder_for`, and loads its weights."""
        self.model = model
        self.members: list[Member] = []
        for stored in model.members:
            encoder = encoder_for(stored.spec, stored.backbone)
            config = replace(stored.spec.config, precision=encoder.config.precision)
            member = build_member(config, encoder, model.task, model.schema.sub_bags)
            Weights(member.network.variables).restore(stored.variables)
            self.members.append(member)
        self.tagger_encoder = None
        if model.tagger:
            self.tagger_encoder = encoder_for(model.tagger.spec, model.tagger.backbone)

    def score(self, layout: CaseLayout, features: Tensors, cells: ReadCells | None) -> CaseTensors:
        """Gives each untagged photo a view, and runs the members and the models of columns."""
        is_untagged = (layout.views == TO_TAG) & layout.is_used
        if self.model.tagger and self.tagger_encoder:
            tags = layout.by_place(self.model.tagger(features[self.tagger_encoder.key]))
            layout = layout._replace(views=tf.where(is_untagged, tags, layout.views))
        was_untagged = tf.reduce_any(is_untagged, axis=1)
        return CaseTensors(self.model, self.members, layout, features, cells, was_untagged)

    def outputs(self, cases: CaseTensors, explains: bool, pixels: tf.Tensor | None) -> Outputs:
        """Returns this target's answer and reasons for review, and if `explains`, the explanation.

        Given the photos' `pixels`, the explanation also has the regions that HiResCAM finds.
        """
        estimates = cases.estimates(cases.instances, cases.columns)
        unfamiliar, photo_descriptions = self._compare_with_training(cases)
        outputs = self._decide(cases, estimates, unfamiliar) | photo_descriptions
        if not explains:
            return outputs
        if unfamiliar.instances is not None:
            outputs["odd_instances"] = unfamiliar.instances
        if unfamiliar.columns is not None:
            outputs["odd_columns"] = unfamiliar.columns
        outputs["photo_sub_bags"] = tf.where(cases.layout.is_used, cases.layout.views, NO_VIEW)
        hides_instances = input_for(self.model.schema).explains_instances
        return outputs | explain(cases, estimates, hides_instances, pixels)

    def _compare_with_training(self, cases: CaseTensors) -> tuple[_Unfamiliar, Outputs]:
        """Returns what is unfamiliar, and the outputs by which reused photos are looked up."""
        layout = cases.layout
        odd_cases: tf.Tensor | bool = False
        odd_instances = odd_columns = None
        photo_descriptions = {}
        if detector := self.model.out_of_distribution:
            instance_features = self.members[0].network.instance_features(
                cases.embeddings[0], layout.extras
            )
            ood_scores = layout.by_place(detector.scores(instance_features))
            odd_cases, odd_instances = detector.flag(ood_scores, layout.is_used)
            if self.model.copy_threshold is not None:
                fingerprints = layout.by_place(detector.fingerprints(instance_features))
                photo_descriptions["photo_prints"] = fingerprints
                photo_descriptions["photo_oddness"] = ood_scores
        if self.model.stack and cases.cells:
            odd_columns = self.model.stack.experts.encoder.strange(cases.cells)
        return _Unfamiliar(odd_cases, odd_instances, odd_columns), photo_descriptions

    def _decide(self, cases: CaseTensors, estimates: tf.Tensor, unfamiliar: _Unfamiliar) -> Outputs:
        """Returns the answer, which is zeros where there is none, and the reasons for review."""
        task = self.model.task
        decision = cases.calibrated(lambda calibration: calibration.decide(estimates))
        answer = cases.calibrated(lambda calibration: task.served(calibration, estimates, decision))
        signs = _signs(cases, decision.unsure, unfamiliar)
        by_reason = self.model.reasons(signs)
        reasons = tf.stack(list(by_reason.values()), axis=1)
        # No further photo would make an unfamiliar case familiar.
        could_be_settled = tf.reduce_any(reasons, axis=1) & ~by_reason[UnfamiliarCase.reason]
        missing_view = self._most_useful_missing_view(estimates, signs.present)
        outputs = {
            name: where_case(signs.answered, values, tf.zeros_like(values))
            for name, values in answer.items()
        }
        return outputs | {
            "review_priority": decision.priority,
            "answered": signs.answered,
            "reasons": reasons,
            "ask_for": tf.where(could_be_settled, missing_view, NO_VIEW),
            "photos_used": signs.used,
        }

    def _most_useful_missing_view(self, estimates: tf.Tensor, has_view: tf.Tensor) -> tf.Tensor:
        """Returns the position of the view that would help each case most, or NO_VIEW.

        That depends on the views that a case has, and on its classes' probabilities. A task without
        classes, such as an amount, has zeros for those.
        """
        if not self.model.view_worth:
            return tf.constant(NO_VIEW)
        task = self.model.task
        if task.marks_classes:
            probabilities = estimates
        else:
            probabilities = tf.zeros_like(estimates[:, : task.outputs])
        return self.model.view_worth.best_missing(probabilities, has_view)


def _signs(cases: CaseTensors, is_unsure: tf.Tensor, unfamiliar: _Unfamiliar) -> Signs:
    """Gathers what the checks for review look at."""
    layout = cases.layout
    has_odd_column = False
    if unfamiliar.columns is not None:
        has_odd_column = tf.reduce_any(unfamiliar.columns, axis=1)
    return Signs(
        # Columns alone can answer a case, but not one whose photos had an unknown view.
        answered=has_any_input(cases.instances, cases.columns) & ~layout.has_unknown_view,
        unsure=is_unsure,
        present=cases.instances.counts > 0,
        odd_instances=unfamiliar.cases,
        odd_columns=has_odd_column,
        used=tf.reduce_sum(cases.instances.counts, axis=1),
        rejected=layout.rejected_count,
    )


def _join_targets(by_prefix: Mapping[str, Outputs]) -> Outputs:
    """Returns each target's answer under its prefix, and the outputs about the whole case once.

    It adds `in_doubt` [cases, targets], which marks the targets that have any reason for review.
    """
    joined = {}
    for prefix, outputs in by_prefix.items():
        for name in outputs.keys() - _WHOLE_CASE_OUTPUTS.keys():
            joined[prefix + name] = outputs[name]
    for name, join in _WHOLE_CASE_OUTPUTS.items():
        values = [outputs[name] for outputs in by_prefix.values() if name in outputs]
        if values:
            joined[name] = reduce(join, values)
    in_doubt = [tf.reduce_any(outputs["reasons"], axis=1) for outputs in by_prefix.values()]
    joined["in_doubt"] = tf.stack(in_doubt, axis=1)
    return joined
