"""HiResCAM without TensorFlow, for networks that run in NumPy. hirescam.py explains the method.

NumPy has no gradients. But a position's share is the slope of the score as that position's part is
added to the photo's embedding, and a small step in float64 measures that slope. It is done once the
answer is known, so the backbone runs again only on a photo that decides a label which is explained.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.encoders.embedders import PhotoBatch
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.inference.case_tensors import CaseLayout
from nested_mil_tf.inference.hirescam import (
    MOST_OUTPUTS_WITH_A_REGION,
    region_of,
    supports_hirescam,
)
from nested_mil_tf.inference.model_card import target_prefix, without_prefix
from nested_mil_tf.inference.outputs import estimates_in
from nested_mil_tf.inference.scorers import EmbeddedCases, features_input
from nested_mil_tf.inference.scoring_graph import ScoringGraph, TargetGraph
from nested_mil_tf.tasks.base import Answer
from tf_records.bag import Bag

# The share of a position's part that is added to the embedding.
_STEP = 1e-6


class _Wanted(NamedTuple):
    """A region to find: that of one output of a target, in the photo that decides it."""

    target: TargetGraph
    case: int
    output: int
    place: int
    """The photo's index within its case."""
    corners: np.ndarray
    """[4]: the answer's own array, to be filled in."""


def with_regions(
    graph: ScoringGraph, bags: Sequence[Bag], cases: EmbeddedCases, answers: Sequence[Answer]
) -> list[Answer]:
    """Returns answers that have effects with `winning_instance` and `winning_region` added.

    Those are a SavedModel's, except that an output which is not explained has zeros for a region.
    """
    completed = [dict(answer) for answer in answers]
    embedded = list(cases.one_by_one())
    for position, encoder in enumerate(graph.encoders.values()):
        wanted = []
        for target in graph.targets:
            if target.members[0].encoder is encoder and supports_hirescam(target.members[0]):
                for case, (bag, answer) in enumerate(zip(bags, completed, strict=True)):
                    wanted += _add_winners(target, case, len(bag.photos), answer)
        if not wanted:
            continue
        assert isinstance(encoder, WholePhotoEncoder)
        last_maps = _last_maps(graph, encoder, bags, wanted)
        for region in wanted:
            features = embedded[region.case].by_instance[features_input(position)]
            view_names = answers[region.case]["photo_sub_bags"][: len(features)]
            views = [graph.model.card.sub_bags.index(name.decode()) for name in view_names]
            parts = encoder.backbone.embedding_by_position(last_maps[region.case, region.place])
            shares = np.array([_slopes(region, features, views, row) for row in parts], np.float32)
            region.corners[:] = region_of(shares[None], encoder)[0]
    return list(completed)


def _add_winners(target: TargetGraph, case: int, photo_count: int, answer: dict) -> list[_Wanted]:
    """Adds a target's deciding photos and blank regions to an answer, and returns those to find."""
    spec = target.model.spec
    task = target.model.task
    outputs = without_prefix(answer, spec)
    places = np.zeros(task.outputs, np.int32)
    regions = np.zeros((task.outputs, 4), np.float32)
    answer[target_prefix(spec) + "winning_instance"] = places
    answer[target_prefix(spec) + "winning_region"] = regions
    if not photo_count:
        return []
    places[:] = outputs["photo_effects"][:photo_count, : task.outputs].argmax(axis=0)
    highest_first = np.argsort(-estimates_in(answer, spec)[: task.outputs], kind="stable")
    explained = task.explained(outputs).values()
    return [
        _Wanted(target, case, output, int(places[output]), regions[output])
        for output in highest_first[:MOST_OUTPUTS_WITH_A_REGION].tolist()
        if output in explained
    ]


def _last_maps(
    graph: ScoringGraph, encoder: WholePhotoEncoder, bags: Sequence[Bag], wanted: Sequence[_Wanted]
) -> dict[tuple[int, int], np.ndarray]:
    """Returns the last map of each photo that a region is wanted in, by its case and place."""
    keys = list(dict.fromkeys((region.case, region.place) for region in wanted))
    photos = tuple(bags[case].photos[place] for case, place in keys)
    batch = input_for(graph.model.card).instances([Bag("", photos=photos)])
    assert isinstance(batch, PhotoBatch)
    return dict(zip(keys, encoder.last_maps(batch), strict=True))


def _slopes(
    region: _Wanted, features: np.ndarray, views: Sequence[int], parts: np.ndarray
) -> np.ndarray:
    """Returns how fast the output's score rises as each of `parts` is added to the region's photo.

    `features` [photos, width] and `views` are the case's. `parts` is [positions, width], and leaves
    out the features of a middle block, which follow the embedding and come from another map.
    """
    photo_count = len(features)
    stepped = np.tile(features[region.place].astype(np.float64), (len(parts), 1))
    stepped[:, : parts.shape[1]] += _STEP * parts.astype(np.float64)
    # The case is scored as it is, and then with each stepped row in place of its photo.
    rows = np.tile(np.arange(photo_count, dtype=np.int32), (1 + len(parts), 1))
    rows[1:, region.place] = photo_count + np.arange(len(parts))
    layout = CaseLayout(np.broadcast_to(views, rows.shape), rows, {}, None, None)
    slots = layout.slots(len(region.target.model.schema.sub_bags))
    network = region.target.members[0].network
    scores = network.scores(np.concatenate([features, stepped]), slots, {})[:, region.output]
    return (scores[1:] - scores[0]) / _STEP
