"""Learning the views from the tagged photos, and tagging the others.

To tag a photo is to say which view it shows. The tagger is the model that guesses that.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.learners.feature_pooling import FeaturePooling
from nested_mil_tf.learners.linear import Linear, LinearLearner
from nested_mil_tf.learners.tagger import Tagger
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.methods.member import MemberSpec
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.runs.run_folder import TargetFolder
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.training.features import can_summarise
from nested_mil_tf.trials.runner import TrialRunner
from tf_records import storage
from tf_records.bag import UNTAGGED_SUB_BAG
from tf_records.records import Records
from tf_records.records.retagged import Retagged, named_views

_log = logging.getLogger(__name__)
_TAGS_FILE = "tags.safetensors"
_MOST_PHOTOS = 2000


class _FittedTagger(NamedTuple):
    """A tagger, with the models of its folds."""

    tagger: Tagger
    models: Sequence[Linear]
    model_without_bag: np.ndarray
    """For each bag of the records, the position of a model that never saw it."""


@dataclass(frozen=True)
class Tagging:
    """Fits one tagger for each encoder that is asked for, on the records as they are stored."""

    as_stored: Workspace
    seed: int

    def tagged_workspace(self, config: ModelConfig, folder: TargetFolder) -> Workspace:
        """Returns the workspace with every photo in a named view, by the config's features.

        The folder keeps the tags, so that a stopped run goes on with the same ones.
        """
        workspace = self.as_stored
        records = self.as_stored.records
        if UNTAGGED_SUB_BAG not in records.schema.sub_bags:
            return workspace
        path = folder.file(_TAGS_FILE)
        if not (folder.run.has_progress and storage.exists(path)):
            encoder = _tagging_encoder(workspace, [workspace.encoder(config)])
            _log.info("Giving a view to the photos that have none.")
            tags = self._fitted(encoder).tagger.tags(records, encoder)
            storage.write_arrays(path, {"views": tags})
        return workspace.with_records(Retagged(records, storage.read_arrays(path)["views"]))

    def tagger_for(self, runner: TrialRunner, ensemble: Ensemble) -> Tagger:
        """Returns the tagger to serve with this ensemble."""
        return self._fitted(_encoder_for(runner, ensemble)).tagger

    def as_if_untagged(self, runner: TrialRunner, ensemble: Ensemble) -> Retagged:
        """Returns the runner's records, with each held-out photo in the view guessed for it.

        The guess is out of fold: it is that of a tagger which never saw the photo's case.
        """
        encoder = _encoder_for(runner, ensemble)
        tagger, models, model_without_bag = self._fitted(encoder)
        rows = runner.records.rows(ensemble.out_of_fold.bags)
        row_bags, _ = runner.records.locate(rows)
        load = runner.workspace.instances(encoder)
        tags = np.zeros(len(rows), int)
        for position, model in enumerate(models):
            uses_model = model_without_bag[row_bags] == position
            tags[uses_model] = replace(tagger, linear=model).tags_of_rows(rows[uses_model], load)
        return Retagged(runner.records, tags, rows)

    def _fitted(self, encoder: Encoder) -> _FittedTagger:
        """Returns the encoder's tagger, which is fitted when it is first asked for."""
        return self.as_stored.memo.get(
            ("tagger", encoder.key), lambda: _fit_tagger(self.as_stored, encoder, self.seed)
        )


def can_tag(records: Records) -> bool:
    """Whether there are two views to learn. If not, `untagged` stays a sub-bag of its own."""
    return records.holds_photos and len(_learnable_views(records)) > 1


def without_untagged_view(config: ModelConfig, records: Records) -> ModelConfig:
    """Returns the config for the same records once all their photos are tagged."""
    slots_by_view = zip(records.schema.sub_bags, config.slots, strict=True)
    slots = [count for view, count in slots_by_view if view != UNTAGGED_SUB_BAG]
    return replace(config, slots=slots)


def _learnable_views(records: Records) -> list[str]:
    """Returns the named views that enough training cases have.

    The weights for a view of fewer cases would be those cases' own features.
    """
    case_counts = (records.counts[records.labelled("train")] > 0).sum(axis=0)
    cases_by_view = dict(zip(records.schema.sub_bags, case_counts, strict=True))
    return [view for view in named_views(records) if cases_by_view[view] >= FEWEST_CASES]


def _encoder_for(runner: TrialRunner, ensemble: Ensemble) -> Encoder:
    """Returns the encoder by which a model of this ensemble tags photos."""
    encoders = [runner.encoder(member.served) for member in ensemble.members]
    return _tagging_encoder(runner.workspace, encoders)


def _tagging_encoder(workspace: Workspace, member_encoders: Sequence[Encoder]) -> Encoder:
    """Returns a member's encoder where one will do, to save a second pass of a backbone.

    Otherwise it is the first member's backbone, frozen, on whole photos.
    """
    for encoder in member_encoders:
        if can_summarise(encoder):
            return encoder
    config = member_encoders[0].config
    assert config.backbone
    size = min(config.image_size, spec_for(config.backbone).photo_size)
    return workspace.encoder(config.for_method(NestedConfig, fine_tune=False, image_size=size))


def _fit_tagger(workspace: Workspace, encoder: Encoder, seed: int) -> _FittedTagger:
    """Fits a logistic regression from the encoder's features of tagged photos to their views."""
    records = workspace.records
    views = named_views(workspace.records)
    rows = _tagged_rows(records, encoder.config.photos_a_view, seed)
    row_bags, row_sub_bags = records.locate(rows)
    row_views = np.array(records.schema.sub_bags)[row_sub_bags]
    one_hot = (row_views[:, None] == views).astype(np.float32)
    targets = Targets.unweighted(OneLabel(views), Truth(one_hot, np.ones_like(one_hot)))
    features = encoder.feature_store(records, rows, EncodingWorkers()).features(rows)
    summary = FeaturePooling.fitted([features], encoder.same_units)
    folds = [fold for fold in workspace.folds.for_out_of_fold_fit(row_bags) if len(fold[0])]
    fit = LinearLearner().fit(summary.of_instances(features), targets, folds)

    accuracy = None
    if folds:
        true_views = one_hot[fit.out_of_fold.bags].argmax(axis=1)
        accuracy = float(np.mean(fit.out_of_fold.scores.argmax(axis=1) == true_views))
    spec = MemberSpec(encoder.config, encoder.plan())
    tagger = Tagger(spec, encoder.backbone, summary, fit.model, accuracy)

    # A bag that no fold holds out had no photo in the sample, so no model learnt from it. It takes
    # a model of its own fold or period, or else the last, which was fitted on all rows.
    fold_numbers = workspace.folds.numbers
    model_without_bag = np.full(len(fold_numbers), len(folds))
    held_out_bags = [row_bags[held_out] for _, held_out in folds]
    for position, bags in enumerate(held_out_bags):
        model_without_bag[fold_numbers == fold_numbers[bags[0]]] = position
    for position, bags in enumerate(held_out_bags):
        model_without_bag[bags] = position
    return _FittedTagger(tagger, [*fit.fold_models, fit.model], model_without_bag)


def _tagged_rows(records: Records, photos_a_view: int, seed: int) -> np.ndarray:
    """Returns a sample of the training and validation bags' photos, with a limit for each view.

    It keeps to the first `photos_a_view` of a bag's view, whose features are made in any case.
    """
    rows = records.rows(records.labelled("train", "validation"))
    rows = np.random.default_rng(seed).permutation(rows)
    rows = rows[records.capped_rows(rows, photos_a_view) == rows]
    _, row_sub_bags = records.locate(rows)
    row_views = np.array(records.schema.sub_bags)[row_sub_bags]
    most_a_view = _MOST_PHOTOS // len(named_views(records))
    views = _learnable_views(records) or named_views(records)
    return np.sort(np.concatenate([rows[row_views == view][:most_a_view] for view in views]))
