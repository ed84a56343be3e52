"""The free text of the records' cases, and its sentence vectors through the feature cache.

A vector is cached under its case, so `forget` removes it as it does the features of a photo.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from nested_mil_tf.encoders.cache_files import CacheFiles, case_hash
from nested_mil_tf.encoders.cache_limit import size_limit
from nested_mil_tf.storage import cache_folder
from nested_mil_tf.tabular.reader import parse_column, sentence_columns
from nested_mil_tf.tabular.sentence_encoder import SentenceEncoder
from tf_records.progress import progress
from tf_records.records import Records
from tf_records.schema import Column
from tf_records.tables.table import column_key

_TEXTS_A_STEP = 128


class StoredTexts:
    """Holds some cases' free text, as an encoder takes it. Blanks are left out."""

    def __init__(self, records: Records, bags: Iterable[int], columns: Sequence[Column]) -> None:
        """Reads those of a model's `columns` that an encoder can."""
        entries = [records.entries[bag] for bag in bags]
        stored_names = {column_key(column.name): column.name for column in records.schema.columns}
        self._texts_by_key: dict[bytes, str] = {}
        for index in sentence_columns(columns):
            column = columns[index]
            name = stored_names.get(column_key(column.name), column.name)
            parsed = parse_column(column, [entry.columns.get(name, "") for entry in entries])
            for entry, text in zip(entries, parsed.values, strict=True):
                if text:
                    self._texts_by_key[_key(entry.id, text)] = text
        self.distinct = sorted(set(self._texts_by_key.values()), key=lambda text: (len(text), text))
        """Each text once, the shortest first, since texts of one length share a batch."""

    def give_to(self, encoder: SentenceEncoder) -> None:
        """Has the encoder keep every text's vector. Those that the cache lacks join it."""
        files = CacheFiles(Path(cache_folder()), encoder.name, size_limit())
        keys = list(self._texts_by_key)
        uncached = dict(self._texts_by_key)
        for found, values in files.read(keys):
            texts = [uncached.pop(keys[position]) for position in found]
            encoder.keep(texts, values.copy().view(np.float32))
        try:
            self._compute(encoder, uncached, files)
        finally:
            files.flush()

    def _compute(
        self, encoder: SentenceEncoder, uncached: Mapping[bytes, str], files: CacheFiles
    ) -> None:
        """Embeds these texts, and adds each vector to the cache for every case that has it."""
        keys_by_text: dict[str, list[bytes]] = {}
        for key, text in uncached.items():
            keys_by_text.setdefault(text, []).append(key)
        texts = [text for text in self.distinct if text in keys_by_text]
        starts = range(0, len(texts), _TEXTS_A_STEP)
        for start in progress(starts, "Reading text", len(starts), "batches"):
            batch = texts[start : start + _TEXTS_A_STEP]
            vectors = encoder.embed(batch)
            encoder.keep(batch, vectors)
            for text, vector in zip(batch, vectors, strict=True):
                for key in keys_by_text[text]:
                    files.add(key, vector.tobytes())


def _key(case_id: str, text: str) -> bytes:
    return f"{case_hash(case_id)}/{hashlib.sha256(text.encode()).hexdigest()}".encode()
