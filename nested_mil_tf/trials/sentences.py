"""Reading a target's columns of free text with a sentence encoder, beside their words."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import Self

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.options import NO_TEXT_ENCODER, TrainOptions
from nested_mil_tf.tabular.reader import parse_column, sentence_columns
from nested_mil_tf.tabular.sentence_encoder import DEFAULT_ENCODER, SentenceEncoder
from nested_mil_tf.tabular.word_pieces import MOST_PIECES
from nested_mil_tf.train_loop.workspace import Workspace
from tf_records.errors import InputError
from tf_records.progress import progress

_log = logging.getLogger(__name__)

_TEXTS_A_STEP = 512
# To estimate the time without a download. It was measured on two cores.
_SECONDS_TO_LOAD = 5
_SECONDS_A_PIECE = 3e-4
_BYTES_A_PIECE = 4


class SentenceReading:
    """Says which encoder a target may use, and holds it once it has read the training texts."""

    def __init__(self, workspace: Workspace, source: str, is_asked_for: bool) -> None:
        self._workspace = workspace
        self._source = source
        self.is_asked_for = is_asked_for
        """Whether the user named it. It is then used however long it takes or little it helps."""
        self.encoder: SentenceEncoder | None = None
        self._has_failed = False

    @classmethod
    def offered(cls, workspace: Workspace, options: TrainOptions) -> Self | None:
        """Returns the reading that the options ask for, or that `auto` may try, if there is one."""
        has_text = sentence_columns(workspace.records.schema.columns)
        if not has_text or options.text_encoder == NO_TEXT_ENCODER:
            return None
        if options.text_encoder:
            return cls(workspace, options.text_encoder, is_asked_for=True)
        # Whoever chooses a backbone that learns from scratch expects no download.
        may_download = not options.backbone or spec_for(options.backbone).pretrained
        if options.recipe == "auto" and may_download:
            return cls(workspace, DEFAULT_ENCODER, is_asked_for=False)
        return None

    def expected_seconds(self) -> float:
        """Returns about how long the texts of all the records take, with those of the test."""
        encoder = self._workspace.models.find(self._key)
        texts = self._texts(range(len(self._workspace.records.entries)))
        if encoder:
            texts = encoder.unseen(texts)
        pieces = sum(min(len(text.encode()) / _BYTES_A_PIECE, MOST_PIECES) + 2 for text in texts)
        return pieces * _SECONDS_A_PIECE + (0 if encoder else _SECONDS_TO_LOAD)

    def load(self) -> None:
        """Gets the encoder. If it was not asked for and can't be had, the words must do."""
        if self._has_failed:
            return
        try:
            read = partial(SentenceEncoder.from_checkpoint, self._source)
            self.encoder = self._workspace.models.get(self._key, read)
        except InputError as error:
            if self.is_asked_for:
                raise
            _log.warning("%s This model reads text as words alone.", error)
            self._has_failed = True

    def read_texts(self) -> None:
        """Has the loaded encoder embed the training texts, whose vectors it keeps."""
        if self.encoder and (texts := self.encoder.unseen(self._texts(self._workspace.all_bags))):
            starts = range(0, len(texts), _TEXTS_A_STEP)
            for start in progress(starts, "Reading text", len(starts), "batches"):
                self.encoder.embed(texts[start : start + _TEXTS_A_STEP])

    @property
    def _key(self) -> tuple[str, str]:
        return "sentence encoder", self._source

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
