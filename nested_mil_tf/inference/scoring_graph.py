"""The one graph of numbers that scores and decides: from features and read cells to outputs.

It takes arrays or tensors. A run computes it in NumPy if its networks allow, and otherwise traces
it. A light export holds its LiteRT form, and a SavedModel wraps it in a graph of bytes and strings.
Classes, views and reasons are positions here, and not names.

A place is an instance's index within its case: a case's third photo is in place 2.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.encoders.quantised import in_precision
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
from nested_mil_tf.inference.scorers import (
    FEATURES_OUTPUT,
    NO_VIEW,
    PROPOSALS_INPUT,
    ROWS_INPUT,
    TO_TAG,
    VIEWS_INPUT,
    cells_among,
    features_input,
    pixels_input,
)
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.methods.member import Member, MemberSpec, keras_member, trained_member
from nested_mil_tf.review.reasons import Signs, UnfamiliarCase
from nested_mil_tf.tabular.reader import ReadCells

Outputs = dict[str, Array]
"""By name. Each is [cases, ...]."""


def _first(first: Array, second: Array) -> Array:
    """Joins two targets' values of an output by keeping the first target's."""
    return first


def _first_view(first: Array, second: Array) -> Array:
    """Joins two targets' views to ask for: the first target's, unless it asks for none."""
    return namespace_of(first).where(first != NO_VIEW, first, second)


_WHOLE_CASE_OUTPUTS = {
    "answered": _first,
    "ask_for": _first_view,
    "odd_columns": operator.or_,
    "odd_instances": operator.or_,
    "photo_oddness": _first,
    "photo_prints": _first,
    "photo_sub_bags": _first,
    "photos_used": _first,
    "reasons": operator.or_,
    "review_priority": operator.add,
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

    def __init__(
        self,
        model: Model,
        precision: BackbonePrecision | None = "float32",
        *,
        in_keras: bool = False,
    ) -> None:
        """Builds the backbones in this `precision`, or with None each in that of its training.

        With `in_keras` every network is a Keras one, as `variables` and HiResCAM need.
        """
        self.model = model
        self.precision = precision
        self.encoders: dict[str, Encoder] = {}
        """By key. Building the targets fills it, through `_shared_encoder`."""
        self.targets = [
            TargetGraph(target, self._shared_encoder, in_keras) for target in model.targets
        ]
        self.members = [member for target in self.targets for member in target.members]

    @property
    def runs_on_arrays(self) -> bool:
        """Whether it takes NumPy arrays, and then needs no TensorFlow."""
        return all(member.network.runs_on_arrays for member in self.members)

    @property
    def variables(self) -> list[Any]:
        """Returns TensorFlow's variables of the frozen backbones, and then of the networks."""
        variables = []
        for block in self.build_backbones():
            variables += block.variables
        for member in self.members:
            variables += member.network.variables.values()
        return [variable.value for variable in variables]

    def build_backbones(self) -> list[Any]:
        """Returns the frozen backbones' blocks. Built in a trace, they would get no weights."""
        return [block for encoder in self.encoders.values() for block in encoder.blocks]

    @property
    def hirescam_encoders(self) -> dict[str, Encoder]:
        """Returns the encoders, by key, whose pixels are needed to find regions in whole photos."""
        first_members = [target.members[0] for target in self.targets]
        supported = filter(supports_hirescam, first_members)
        return {member.encoder.key: member.encoder for member in supported}

    def only_tags(self, encoder: Encoder) -> bool:
        """Whether only the tagger uses this encoder, so that it need not run on tagged photos."""
        return all(member.encoder is not encoder for member in self.members)

    def inputs_from(self, named: Mapping[str, Array]) -> GraphInputs:
        """Sorts what `EmbeddedCases.graph_inputs` gives into the parts that `outputs` takes."""
        features = {}
        pixels = {}
        for position, key in enumerate(self.encoders):
            features[key] = named[features_input(position)]
            if pixels_input(position) in named:
                pixels[key] = named[pixels_input(position)]
        cells: list[ReadCells | None] = []
        for position, target in enumerate(self.model.targets):
            if target.stack:
                column_count = len(target.stack.experts.encoder.columns)
                cells.append(cells_among(named, position, column_count))
            else:
                cells.append(None)
        extras = {}
        if PROPOSALS_INPUT in named:
            extras[PROPOSALS_INPUT] = named[PROPOSALS_INPUT]
        xp = namespace_of(named[ROWS_INPUT])
        layout = CaseLayout(
            views=named[VIEWS_INPUT],
            rows=named[ROWS_INPUT],
            extras=extras,
            # Preparation has left out the unusable photos, and refused any unknown view. Each of
            # these broadcasts to all the cases.
            rejected_count=xp.asarray([0], np.int32),
            has_unknown_view=xp.asarray([False], bool),
        )
        return GraphInputs(layout, features, cells, pixels)

    def score(self, inputs: GraphInputs) -> list[CaseTensors]:
        """Returns the cases as each target's members and models of columns score them."""
        by_name: dict[str, CaseTensors] = {}
        targets = zip(self.targets, inputs.cells, strict=True)
        # An amount that a class settles comes after the target of that class.
        for target, cells in sorted(targets, key=lambda pair: bool(pair[0].model.task.fixed)):
            fixed = target.model.task.fixed
            of_classes = by_name[fixed.target] if fixed else None
            cases = target.score(inputs.layout, inputs.features, cells, of_classes)
            by_name[target.model.spec.name] = cases
        return [by_name[name] for name in self.model.card.target_names]

    def outputs(self, inputs: GraphInputs, explains: bool) -> Outputs:
        """Returns the outputs of all targets."""
        return self._outputs_of(self.score(inputs), inputs, explains)

    def outputs_with_features(self, inputs: GraphInputs) -> Outputs:
        """Returns the answers, with each instance's features and view."""
        scored = self.score(inputs)
        first = scored[0]
        return self._outputs_of(scored, inputs, explains=False) | {
            FEATURES_OUTPUT: first.layout.by_place(first.instance_features()),
            "photo_sub_bags": first.layout.used_views,
        }

    def _outputs_of(
        self, scored: Sequence[CaseTensors], inputs: GraphInputs, explains: bool
    ) -> Outputs:
        by_prefix = {}
        for target, cases in zip(self.targets, scored, strict=True):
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
            config = in_precision(config, self.precision)
        encoder = input_for(self.model.card).stored_encoder(spec.encoder_plan, config, backbone)
        return self.encoders.setdefault(encoder.key, encoder)


class _Unfamiliar(NamedTuple):
    """Booleans that mark what is unlike the training cases.

    Where the model lacks the check, `cases` is False and the others are None.
    """

    cases: Array | bool
    """[cases]: by their photos or vectors."""
    instances: Array | None
    """[cases, places]."""
    columns: Array | None
    """[cases, columns]."""


class TargetGraph:
    """The part of the scoring graph that answers one target."""

    def __init__(
        self,
        model: TargetModel,
        encoder_for: Callable[[MemberSpec, Backbone | None], Encoder],
        in_keras: bool,
    ) -> None:
        """Builds each member's network on the encoder from `encoder_for`, and loads its weights."""
        self.model = model
        self.members: list[Member] = []
        open_member = keras_member if in_keras else trained_member
        for stored in model.members:
            encoder = encoder_for(stored.spec, stored.backbone)
            config = replace(stored.spec.config, precision=encoder.config.precision)
            views = model.schema.sub_bags
            self.members.append(open_member(config, encoder, model.task, views, stored.variables))
        self.tagger_encoder = None
        if model.tagger:
            self.tagger_encoder = encoder_for(model.tagger.spec, model.tagger.backbone)

    def score(
        self,
        layout: CaseLayout,
        features: Tensors,
        cells: ReadCells | None,
        of_classes: CaseTensors | None,
    ) -> CaseTensors:
        """Gives each untagged photo a view, and runs the members and the models of columns."""
        xp = namespace_of(layout.rows)
        is_untagged = (layout.views == TO_TAG) & layout.is_used
        if self.model.tagger and self.tagger_encoder:
            tags = layout.by_place(self.model.tagger(features[self.tagger_encoder.key]))
            layout = layout._replace(views=xp.where(is_untagged, tags, layout.views))
        was_untagged = xp.any(is_untagged, axis=1)
        return CaseTensors(
            self.model, self.members, layout, features, cells, was_untagged, of_classes
        )

    def outputs(self, cases: CaseTensors, explains: bool, pixels: Array | None) -> Outputs:
        """Returns this target's answer and reasons for review, and if `explains`, the explanation.

        Given the photos' `pixels`, the explanation also has the regions that HiResCAM finds.
        """
        estimates = cases.estimates()
        unfamiliar, photo_descriptions = self._compare_with_training(cases)
        outputs = self._decide(cases, estimates, unfamiliar) | photo_descriptions
        if not explains:
            return outputs
        if unfamiliar.instances is not None:
            outputs["odd_instances"] = unfamiliar.instances
        if unfamiliar.columns is not None:
            outputs["odd_columns"] = unfamiliar.columns
        outputs["photo_sub_bags"] = cases.layout.used_views
        hides_instances = input_for(self.model.schema).explains_instances
        return outputs | explain(cases, estimates, hides_instances, pixels)

    def _compare_with_training(self, cases: CaseTensors) -> tuple[_Unfamiliar, Outputs]:
        """Returns what is unfamiliar, and the outputs by which reused photos are looked up."""
        layout = cases.layout
        odd_cases: Array | bool = False
        odd_instances = odd_columns = None
        photo_descriptions = {}
        if detector := self.model.out_of_distribution:
            instance_features = cases.instance_features()
            ood_scores = layout.by_place(detector.scores(instance_features))
            odd_cases, odd_instances = detector.flag(ood_scores, layout.is_used)
            if self.model.copy_threshold is not None:
                fingerprints = layout.by_place(detector.fingerprints(instance_features))
                photo_descriptions["photo_prints"] = fingerprints
                photo_descriptions["photo_oddness"] = ood_scores
        # An amount that a class settles has not seen that class's cells. The class's target has.
        if self.model.stack and cases.cells and not cases.of_classes:
            odd_columns = self.model.stack.experts.encoder.strange(cases.cells)
        return _Unfamiliar(odd_cases, odd_instances, odd_columns), photo_descriptions

    def _decide(self, cases: CaseTensors, estimates: Array, unfamiliar: _Unfamiliar) -> Outputs:
        """Returns the answer, which is zeros where there is none, and the reasons for review."""
        xp = namespace_of(estimates)
        task = self.model.task
        decision = cases.calibrated(lambda calibration: calibration.decide(estimates))
        answer = cases.calibrated(lambda calibration: task.served(calibration, estimates, decision))
        too_large = self.model.calibration.rule.is_too_large(estimates)
        signs = _signs(cases, decision.unsure, unfamiliar)._replace(too_large=too_large)
        by_reason = self.model.reasons(signs)
        reasons = xp.stack(list(by_reason.values()), axis=1)
        # No further photo would make an unfamiliar case familiar, or a large amount small.
        could_be_settled = xp.any(reasons, axis=1) & ~by_reason[UnfamiliarCase.reason] & ~too_large
        missing_view = self._most_useful_missing_view(estimates, signs.present)
        outputs = {
            name: where_case(signs.answered, values, xp.zeros_like(values))
            for name, values in answer.items()
        }
        return outputs | {
            "review_priority": decision.priority,
            "answered": signs.answered,
            "reasons": reasons,
            "ask_for": xp.where(could_be_settled, missing_view, NO_VIEW),
            "photos_used": signs.used,
        }

    def _most_useful_missing_view(self, estimates: Array, has_view: Array) -> Array:
        """Returns the position of the view that would help each case most, or NO_VIEW.

        That depends on the views that a case has, and on its classes' probabilities. A task without
        classes, such as an amount, has zeros for those.
        """
        if not self.model.view_worth:
            return np.int32(NO_VIEW)
        task = self.model.task
        if task.marks_classes:
            probabilities = estimates
        else:
            probabilities = namespace_of(estimates).zeros_like(estimates[:, : task.outputs])
        return self.model.view_worth.best_missing(probabilities, has_view)


def _signs(cases: CaseTensors, is_unsure: Array, unfamiliar: _Unfamiliar) -> Signs:
    """Gathers what the checks for review look at."""
    layout = cases.layout
    xp = namespace_of(layout.rows)
    has_odd_column = False
    if unfamiliar.columns is not None:
        has_odd_column = xp.any(unfamiliar.columns, axis=1)
    return Signs(
        # Columns alone can answer a case, but not one whose photos had an unknown view.
        answered=has_any_input(cases.instances, cases.columns) & ~layout.has_unknown_view,
        unsure=is_unsure,
        present=cases.instances.counts > 0,
        odd_instances=unfamiliar.cases,
        odd_columns=has_odd_column,
        used=xp.sum(cases.instances.counts, axis=1),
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
    xp = namespace_of(joined["reasons"])
    in_doubt = [xp.any(outputs["reasons"], axis=1) for outputs in by_prefix.values()]
    joined["in_doubt"] = xp.stack(in_doubt, axis=1)
    return joined
