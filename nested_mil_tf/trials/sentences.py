"""Reading a target's columns of free text with a sentence encoder, beside their words."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Self

from nested_mil_tf.backbones.catalogue import TEXT_BACKBONE, spec_for
from nested_mil_tf.backbones.text_networks import SiglipText, TextNetwork
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.options import NO_TEXT_ENCODER, TrainOptions
from nested_mil_tf.tabular.reader import sentence_columns
from nested_mil_tf.tabular.sentence_encoder import KNOWN_ENCODERS, SentenceEncoder
from nested_mil_tf.tabular.stored_texts import StoredTexts
from nested_mil_tf.tabular.word_pieces import MOST_PIECES
from nested_mil_tf.train_loop.workspace import Workspace
from tf_records.errors import InputError

_log = logging.getLogger(__name__)

# SigLIP 2 beat the small encoder on titles and job names, and lost on reviews of many sentences.
_LEAST_SHARE_THAT_SIGLIP_READS_WHOLE = 0.9
# To estimate the work without a download. Loading an encoder counts as so many gigaflops.
_GIGAFLOPS_TO_LOAD = 500
_BYTES_A_PIECE = 4


class SentenceReading:
    """Says which encoder a target may use, and holds it once it has read the training texts."""

    def __init__(self, workspace: Workspace, is_asked_for: bool) -> None:
        self._workspace = workspace
        self.is_asked_for = is_asked_for
        """Whether the user named it. It is then used however long it takes or little it helps."""
        self.encoder: SentenceEncoder | None = None
        self._has_tried_loading = False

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
        texts = self._training_texts.distinct
        fitting = sum(_piece_count(text) < SiglipText.TOKENS for text in texts)
        return fitting >= _LEAST_SHARE_THAT_SIGLIP_READS_WHOLE * len(texts)

    def expected_gigaflops(self, source: str, evaluates: bool) -> float:
        """Returns about how much work one of `auto`'s encoders is, with any evaluation."""
        network = KNOWN_ENCODERS[source].network
        texts = self._training_texts.distinct
        if encoder := self._workspace.models.find(_key(source)):
            gigaflops = _gigaflops(network, encoder.unseen(texts))
        else:
            gigaflops = _GIGAFLOPS_TO_LOAD + _gigaflops(network, texts)
        return gigaflops + (_gigaflops(network, self._test_texts.distinct) if evaluates else 0)

    def evaluation_gigaflops(self) -> float:
        """Returns about how much work the test cases are for the loaded encoder, if any."""
        return _gigaflops(self.encoder.network, self._test_texts.distinct) if self.encoder else 0.0

    def load(self, source: str) -> None:
        """Gets the encoder, once. If it was not asked for and can't be had, the words must do."""
        if self._has_tried_loading:
            return
        self._has_tried_loading = True
        try:
            read = partial(SentenceEncoder.from_checkpoint, source)
            self.encoder = self._workspace.models.get(_key(source), read)
        except InputError as error:
            if self.is_asked_for:
                raise
            _log.warning("%s This model reads text as words alone.", error)

    def read_texts(self) -> None:
        """Has the loaded encoder keep the vectors of the training texts."""
        if self.encoder:
            self._training_texts.give_to(self.encoder)

    @cached_property
    def _training_texts(self) -> StoredTexts:
        return self._texts_of(self._workspace.all_bags)

    @cached_property
    def _test_texts(self) -> StoredTexts:
        return self._texts_of(self._workspace.records.labelled("test"))

    def _texts_of(self, bags: Iterable[int]) -> StoredTexts:
        records = self._workspace.records
        return StoredTexts(records, bags, records.schema.columns)


def _key(source: str) -> tuple[str, str]:
    """Returns what the workspace keeps this encoder under."""
    return "sentence encoder", source


def _piece_count(text: str) -> int:
    """Returns about how many pieces an encoder would read of the text."""
    return min(len(text.encode()) // _BYTES_A_PIECE, MOST_PIECES)


def _gigaflops(network: TextNetwork, texts: Sequence[str]) -> float:
    tokens = sum(network.token_count(_piece_count(text)) for text in texts)
    return network.gigaflops_a_token * tokens
