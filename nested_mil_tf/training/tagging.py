"""Learning the views from the tagged photos, and tagging the others."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.learners.linear import fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.learners.summary import Summary
from nested_mil_tf.learners.tagger import Tagger, features_of
from nested_mil_tf.methods.member import MemberSpec
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tasks.base import Truth
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.train_loop.workspace import Workspace
from tf_records import storage
from tf_records.bag import UNTAGGED_SUB_BAG
from tf_records.pipeline.batch_plans import row_plan
from tf_records.records import Records
from tf_records.retagged import Retagged, named_views
from tf_records.splitting.folds import held_out_rows

_log = logging.getLogger(__name__)
_TAGS_FILE = "tags.safetensors"
_MOST_PHOTOS = 2000


def can_tag(records: Records) -> bool:
    """With fewer than two views to learn, `untagged` stays a sub-bag of its own."""
    return records.holds_photos and len(_learnable(records)) > 1


def _learnable(records: Records) -> list[str]:
    """The weights for a view of fewer cases would be those cases' own features."""
    cases = (records.counts[records.labelled("train")] > 0).sum(axis=0)
    counts = dict(zip(records.description.sub_bags, cases, strict=True))
    return [name for name in named_views(records) if counts[name] >= FEWEST_CASES]


def tagging_encoder(workspace: Workspace, members: Sequence[Encoder]) -> Encoder:
    """A member's own where one will do, so that tagging costs no second pass of a backbone."""
    for encoder in members:
        if encoder.frozen and not encoder.has_regions:
            return encoder
    config = members[0].config
    assert config.backbone
    size = min(config.image_size, spec_for(config.backbone).photo_size)
    return workspace.encoder(config.for_method(NestedConfig, fine_tune=False, image_size=size))


def fit_tagger(workspace: Workspace, encoder: Encoder, seed: int) -> Tagger:
    """From tagged photos of the training and validation bags, as many of each view as fit."""
    records = workspace.records
    views, random = named_views(records), np.random.default_rng(seed)
    rows = random.permutation(records.rows(records.labelled("train", "validation")))
    rows = rows[records.stand_ins(rows, encoder.config.photos_a_view) == rows]
    names = np.array(records.description.sub_bags)[records.locate(rows)[1]]
    by_view = [
        rows[names == view][: _MOST_PHOTOS // len(views)] for view in _learnable(records) or views
    ]
    rows = np.sort(np.concatenate(by_view))
    bags, sub_bags = records.locate(rows)
    targets = (np.array(records.description.sub_bags)[sub_bags, None] == views).astype(np.float32)
    features = features_of(records, encoder, rows)
    summary = Summary.adapted([features], encoder.feature_width, encoder.same_units)
    folds = workspace.folds.of_held_out(bags)
    folds = [(train, held_out) for train, held_out in folds if len(train)]
    objective = Objective.of(OneLabel(views), Truth(targets, np.ones_like(targets)))
    linear, scores, by_fold = fit_linear(summary.of_instances(features).numpy(), objective, folds)
    right = scores.argmax(axis=1) == targets.argmax(axis=1)
    accuracy = float(right[held_out_rows(folds)].mean()) if folds else None
    blueprint = MemberSpec(encoder.config, encoder.plan())
    numbers = workspace.folds.numbers
    # A bag that no fold holds out taught none, and takes any tagger of its own fold or period.
    by_number = {numbers[bags[rows[0]]]: its for (_, rows), its in zip(folds, by_fold, strict=True)}
    without = {bag: by_number.get(numbers[bag], linear) for bag in workspace.bags.tolist()}
    for (_, held_out), of_fold in zip(folds, by_fold, strict=True):
        without |= dict.fromkeys(bags[held_out].tolist(), of_fold)
    return Tagger(blueprint, encoder.backbone, summary, linear, accuracy, without)


def retagged(
    workspace: Workspace, config: ModelConfig, tagger: Callable[[Encoder], Tagger], run: RunFolder
) -> Retagged:
    """The workspace's records with every photo tagged. The run keeps the tags, to go on with."""
    records, path = workspace.records, run.file(_TAGS_FILE)
    if not (run.has_progress and storage.exists(path)):
        encoder = tagging_encoder(workspace, [workspace.encoder(config)])
        _log.info("Giving a view to the photos that have none.")
        tags = tagger(encoder).tags(records, encoder)
        storage.write_arrays(path, {"views": tags})
    return Retagged(records, storage.read_arrays(path)["views"])


def as_if_untagged(workspace: Workspace, tagger: Tagger, encoder: Encoder) -> Retagged:
    """With every training photo in the view that a tagger which never saw its case gives it."""
    records = workspace.records
    rows = records.rows(workspace.bags)
    taggers = [
        tagger.without_bag.get(bag, tagger.linear) for bag in records.locate(rows)[0].tolist()
    ]
    tags = np.zeros(len(rows), int)
    for linear in {id(linear): linear for linear in taggers}.values():
        is_its = np.array([other is linear for other in taggers])
        (loaded,) = workspace.instances(encoder)([row_plan(rows[is_its])])
        tags[is_its] = replace(tagger, linear=linear)(loaded.instances)
    return Retagged(records, tags, rows)


def without_untagged(config: ModelConfig, records: Records) -> ModelConfig:
    """For the same records once all their photos are tagged."""
    slots = zip(records.description.sub_bags, config.slots, strict=True)
    return replace(config, slots=[count for name, count in slots if name != UNTAGGED_SUB_BAG])
