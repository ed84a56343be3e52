"""`export --format=lite`: converting a model, and checking the result on the run's own cases."""

import logging
import tempfile
from collections.abc import Collection
from dataclasses import asdict, replace

import numpy as np

from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.encoders.litert_files import write_litert_files
from nested_mil_tf.exports.folder import draft_folder, move_to_next_version
from nested_mil_tf.exports.int8_refit import encoders_trained_in_int8, refit_for_int8
from nested_mil_tf.exports.lite_format import (
    LiteDescription,
    LiteEncoder,
    encoder_stem,
    lite_predictor,
    open_lite,
    write_description,
)
from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.model import Model
from nested_mil_tf.inference.outputs import estimates_in
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.inference.scorers import Detail, litert_file
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.inference.tracing import convert_to_litert
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tabular.sentence_encoder import SentenceEncoder
from tf_records import storage
from tf_records.errors import InputError

_log = logging.getLogger(__name__)

_CHECKED_CASES = 8
# How far a light export's estimates may be from the run's. They are usually far closer, but in a
# tiny photo, pixels that round the other way can move an answer a little.
_TOLERANCE = 1e-2


def export_lite(model: Model, run: RunFolder, folder: str) -> str:
    """Adds a light export in float32 to `folder` as its next version, and returns its path."""
    graph = ScoringGraph(model)
    with draft_folder(folder) as draft:
        description = _write_encoders(graph, draft, in_int8=())
        _write_scoring_graphs(graph, draft, description)
        _check_agrees(open_lite(draft), model, run)
        return move_to_next_version(draft, folder)


def export_lite_in_int8(model: Model, run: RunFolder, policy: ReviewPolicy, folder: str) -> str:
    """Adds a light export with int8 backbones to `folder`, and returns its path.

    Its calibrations are fitted again, by the run's review policy as `policy` changes it.
    """
    graph = ScoringGraph(model)
    if not all(encoder.spec.parts for encoder in graph.encoders.values()):
        raise InputError("--precision=int8 is for a frozen backbone, and this model has none.")
    with draft_folder(folder) as draft, tempfile.TemporaryDirectory() as scratch:
        description = _write_encoders(graph, draft, in_int8=graph.encoders)
        quantised = lite_predictor(draft, model.card, description)
        # To measure what quantising changes, the backbones are also converted as they were trained.
        as_trained = None
        trained_in_int8 = encoders_trained_in_int8(graph)
        if trained_in_int8 != set(graph.encoders):
            trained_description = _write_encoders(graph, scratch, trained_in_int8)
            as_trained = lite_predictor(scratch, model.card, trained_description)
        refitted = refit_for_int8(graph, run, policy, quantised, as_trained)
        _write_scoring_graphs(ScoringGraph(refitted), draft, description)
        return move_to_next_version(draft, folder)


def _write_encoders(graph: ScoringGraph, folder: str, in_int8: Collection[str]) -> LiteDescription:
    """Converts the frozen backbones, and returns a description that lists no scoring graph yet.

    `in_int8` holds the keys of the encoders to quantise.
    """
    if graph.model.card.takes_proposals:
        raise InputError("A light export can't take region proposals. Export a SavedModel.")
    encoders = []
    for position, (key, encoder) in enumerate(graph.encoders.items()):
        write_litert_files(encoder, encoder_stem(folder, position), quantised=key in in_int8)
        encoders.append(LiteEncoder(**asdict(encoder.spec), answers=not graph.only_tags(encoder)))
    readers = graph.model.cell_readers
    targets_by_encoder: dict[SentenceEncoder, list[int]] = {}
    for position, reader in enumerate(readers):
        if reader and reader.sentences:
            targets_by_encoder.setdefault(reader.sentences, []).append(position)
    for sentences in targets_by_encoder:
        sentences.save(storage.join(folder, sentences.name))
    return LiteDescription(
        precision="int8" if in_int8 else "float32",
        encoders=encoders,
        known_cells=[reader.vocabularies if reader else None for reader in readers],
        outputs={},
        sentence_encoders={one.name: targets for one, targets in targets_by_encoder.items()},
    )


def _write_scoring_graphs(graph: ScoringGraph, folder: str, description: LiteDescription) -> None:
    """Converts the scoring graph with and without its explanation, and writes the description."""
    output_names = {}
    for detail in (Detail.ANSWER, Detail.EFFECTS):
        content, output_names[detail.value] = convert_to_litert(graph, detail)
        storage.write_bytes(litert_file(folder, detail), content)
    write_description(folder, graph.model.card, replace(description, outputs=output_names))


def _check_agrees(lite: Predictor, model: Model, run: RunFolder) -> None:
    """Raises an InputError unless the export and the run agree on a few of the run's cases."""
    try:
        records = run.records()
    except InputError:
        _log.warning("The run's records are gone, so the export was not checked on its cases.")
        return
    bags = np.random.default_rng(0).permutation(len(records.entries))[:_CHECKED_CASES]
    cases = [read_stored_case(records, bag, model.card) for bag in bags]
    of_the_run = run_predictor(model)
    for case in cases:
        (model_answer,) = of_the_run.answer([case], Detail.ANSWER)
        # Asking for effects runs the larger of the export's two scoring graphs.
        (lite_answer,) = lite.answer([case], Detail.EFFECTS)
        for target in model.card.targets:
            expected = estimates_in(model_answer, target)
            found = estimates_in(lite_answer, target)
            if not np.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
                raise InputError(
                    f"A light export would answer {found} where the model answers {expected}. It "
                    "reads numbers to 7 digits, which may be too few. Export a SavedModel."
                )
