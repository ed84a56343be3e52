"""Reading a target's columns of free text with a sentence encoder, beside their words."""

import logging
import timeit
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Self

import numpy as np

from nested_mil_tf.backbones.catalogue import TEXT_BACKBONE, spec_for
from nested_mil_tf.backbones.text_networks import SiglipText
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.options import NO_TEXT_ENCODER, TrainOptions
from nested_mil_tf.tabular.reader import parse_column, sentence_columns
from nested_mil_tf.tabular.sentence_encoder import SIGLIP_ENCODER, SentenceEncoder
from nested_mil_tf.tabular.word_pieces import MOST_PIECES
from nested_mil_tf.train_loop.workspace import Workspace
from tf_records.errors import InputError
from tf_records.progress import progress

_log = logging.getLogger(__name__)

_TEXTS_A_STEP = 128
# SigLIP 2 beat the small encoder on titles and job names, and lost on reviews of many sentences.
_LEAST_SHARE_THAT_SIGLIP_READS_WHOLE = 0.9
# To estimate the time without a download.
_SECONDS_TO_LOAD = 5
_BYTES_A_PIECE = 4
_SIGLIP_GIGAFLOPS_A_TEXT = 11
_SMALL_GIGAFLOPS_A_PIECE = 0.043
_ALL_WORK_TO_PRODUCTS = 1.6


class SentenceReading:
    """Says which encoder a target may use, and holds it once it has read the training texts."""

    def __init__(self, workspace: Workspace, is_asked_for: bool) -> None:
        self._workspace = workspace
        self.is_asked_for = is_asked_for
        """Whether the user named it. It is then used however long it takes or little it helps."""
        self.encoder: SentenceEncoder | None = None
        self._source: str | None = None

    @classmethod
    def offered(cls, workspace: Workspace, options: TrainOptions) -> Self | None:
        """Returns the reading that the options ask for, or that `auto` may try, if there is one."""
        has_text = sentence_columns(workspace.records.schema.columns)
        if not has_text or options.text_encoder == NO_TEXT_ENCODER:
            return None
        # Whoever chooses a backbone that learns from scratch expects no download.
        may_download = not options.backbone or spec_for(options.backbone).pretrained
        if options.text_encoder or (options.recipe == "auto" and may_download):
            return cls(workspace, is_asked_for=bool(options.text_encoder))
        return None

    def suits_siglip(self, served: ModelConfig) -> bool:
        """Whether SigLIP 2 has been downloaded for the photos, and the texts are short."""
        if served.backbone != TEXT_BACKBONE:
            return False
        texts = self._texts(self._workspace.all_bags)
        fitting = sum(_piece_count(text) < SiglipText.TOKENS for text in texts)
        return fitting >= _LEAST_SHARE_THAT_SIGLIP_READS_WHOLE * len(texts)

    def expected_seconds(self, source: str, evaluates: bool) -> float:
        """Returns about how long one of `auto`'s encoders takes, with any evaluation."""
        texts = self._texts(self._workspace.all_bags)
        if encoder := self._workspace.models.find(_key(source)):
            seconds = _seconds_to_embed(source, encoder.unseen(texts))
        else:
            seconds = _SECONDS_TO_LOAD + _seconds_to_embed(source, texts)
        return seconds + (self._seconds_for_test(source) if evaluates else 0)

    def evaluation_seconds(self) -> float:
        """Returns about how long the encoder that was loaded, if any, takes over the test cases."""
        return self._seconds_for_test(self._source) if self._source and self.encoder else 0.0

    def _seconds_for_test(self, source: str) -> float:
        return _seconds_to_embed(source, self._texts(self._workspace.records.labelled("test")))

    def load(self, source: str) -> None:
        """Gets the encoder, once. If it was not asked for and can't be had, the words must do."""
        if self._source:
            return
        self._source = source
        try:
            read = partial(SentenceEncoder.from_checkpoint, source)
            self.encoder = self._workspace.models.get(_key(source), read)
        except InputError as error:
            if self.is_asked_for:
                raise
            _log.warning("%s This model reads text as words alone.", error)

    def read_texts(self) -> None:
        """Has the loaded encoder embed the training texts, whose vectors it keeps."""
        if self.encoder and (texts := self.encoder.unseen(self._texts(self._workspace.all_bags))):
            starts = range(0, len(texts), _TEXTS_A_STEP)
            for start in progress(starts, "Reading text", len(starts), "batches"):
                self.encoder.embed(texts[start : start + _TEXTS_A_STEP])

    def _texts(self, bags: Iterable[int]) -> list[str]:
        """Returns the distinct texts of these bags, as the encoder takes them."""
        records = self._workspace.records
        entries = [records.entries[bag] for bag in bags]
        texts = set()
        for position in sentence_columns(records.schema.columns):
            column = records.schema.columns[position]
            cells = [entry.columns.get(column.name, "") for entry in entries]
            texts.update(parse_column(column, cells).values)
        return sorted(texts - {""}, key=lambda text: (len(text), text))


def _key(source: str) -> tuple[str, str]:
    """Returns what the workspace keeps this encoder under."""
    return "sentence encoder", source


def _piece_count(text: str) -> float:
    """Returns about how many pieces an encoder would read of the text."""
    return min(len(text.encode()) / _BYTES_A_PIECE, MOST_PIECES)


def _seconds_to_embed(source: str, texts: Sequence[str]) -> float:
    if source == SIGLIP_ENCODER:
        gigaflops: float = _SIGLIP_GIGAFLOPS_A_TEXT * len(texts)
    else:
        gigaflops = _SMALL_GIGAFLOPS_A_PIECE * sum(_piece_count(text) + 2 for text in texts)
    return gigaflops * _seconds_a_gigaflop() * _ALL_WORK_TO_PRODUCTS


@cache
def _seconds_a_gigaflop() -> float:
    """Times a product of two matrices in NumPy, which is two gigaflops."""
    matrix = np.ones((1000, 1000), np.float32)
    return min(timeit.repeat(lambda: matrix @ matrix, repeat=3, number=1)) / 2
