"""What a light export holds, and the predictor that answers from it. Imports no TensorFlow.

Beside its description, the folder has LiteRT files: those of each frozen backbone, and the scoring
graph with and without its explanation. Any sentence encoder is there as a run stores it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from nested_mil_tf.encoders.embedders import EmbedderSpec
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.exports.folder import LITE_FILE, newest_export
from nested_mil_tf.inference.model_card import ModelCard, read_card
from nested_mil_tf.inference.predictor import FeatureSource, Predictor
from nested_mil_tf.inference.scorers import LiteRTScorer, features_input
from nested_mil_tf.layers.threads import core_count
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.tabular.reader import CellReader
from nested_mil_tf.tabular.sentence_encoder import SentenceEncoder
from tf_records import storage

_CARD_KEY = "interface"  # The name that exports store the model's card under.


@dataclass(frozen=True, kw_only=True)
class LiteEncoder(EmbedderSpec):
    """One encoder of a light export."""

    answers: bool
    """Whether a member uses its features. Otherwise only the tagger does."""


@dataclass(frozen=True)
class LiteDescription:
    """What a light export says of its files, beside the model's card."""

    precision: Literal["float32", "int8"]
    """That of the backbones' weights."""
    encoders: Sequence[LiteEncoder]
    known_cells: Sequence[Sequence[Sequence[str]] | None]
    """For each target, each column's categories or terms. None if its model has no columns."""
    outputs: Mapping[str, Sequence[str]]
    """For each file of the scoring graph, the names of its outputs in order."""
    sentence_encoders: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By the name of an encoder's files, the positions of the targets that read text with it."""


def write_description(folder: str, card: ModelCard, description: LiteDescription) -> None:
    """Writes the export's JSON file: the format version, the model's card and the description."""
    stored = {"format_version": FORMAT_VERSION, _CARD_KEY: storage.to_json(card)}
    storage.write_json(storage.join(folder, LITE_FILE), stored | storage.to_json(description))


def open_lite(folder: str) -> Predictor:
    """Returns the predictor of the light export in `folder`, or of the newest version there."""
    folder = newest_export(folder)
    path = storage.join(folder, LITE_FILE)
    stored = storage.read_json(path)
    card = read_card(stored[_CARD_KEY], stored["format_version"], path)
    return lite_predictor(folder, card, storage.from_json(stored, LiteDescription, path))


def lite_predictor(folder: str, card: ModelCard, description: LiteDescription) -> Predictor:
    """Returns a predictor that embeds and scores by LiteRT."""
    sources = [
        FeatureSource(
            features_input(position),
            input_for(card).litert_embedder(encoder, encoder_stem(folder, position)),
            encoder.shape,
            "scores" if encoder.answers else "tagging",
        )
        for position, encoder in enumerate(description.encoders)
    ]
    sentences_by_target: dict[int, SentenceEncoder] = {}
    for name, positions in description.sentence_encoders.items():
        loaded = SentenceEncoder.load(storage.join(folder, name))
        sentences_by_target |= dict.fromkeys(positions, loaded)
    cell_readers = []
    for position, vocabularies in enumerate(description.known_cells):
        sentences = sentences_by_target.get(position)
        reader = CellReader(card.columns, vocabularies, sentences) if vocabularies else None
        cell_readers.append(reader)
    scorer = LiteRTScorer(folder, description.outputs)
    device_line = f"Running the light export on {core_count()} cores."
    return Predictor(card, sources, cell_readers, scorer, device_line)


def encoder_stem(folder: str, position: int) -> str:
    """Returns what the paths of the files of the encoder at this position begin with."""
    return storage.join(folder, f"encoder_{position}")
