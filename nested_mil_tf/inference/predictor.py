"""The one path from cases to answers: prepare, embed, score, decide, and rows.

A run, its cache of features and a light export all answer through `Predictor`. They differ in the
embedders that they give it, and in the runtime of the scoring graph, which both scores and decides.
prediction/rows.py makes rows of the answers. Imports no TensorFlow.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from nested_mil_tf.encoders.embedders import Embedder
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.answered_features import AnsweredFeatures
from nested_mil_tf.inference.cases import cells_of, check_fits, served_view
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.outputs import split_by_case, word_outputs
from nested_mil_tf.inference.scorers import TO_TAG, Detail, EmbeddedCases, Scorer, named_cells
from nested_mil_tf.layers.text import folded_text
from nested_mil_tf.litert.graph import Arrays
from nested_mil_tf.tabular.reader import CellReader
from nested_mil_tf.tasks.base import Answer
from tf_records.bag import Bag


class Served(Protocol):
    """Anything that answers: a `Predictor` or a loaded SavedModel, here or in another process."""

    card: ModelCard

    def answer(self, bags: Sequence[Bag], detail: Detail) -> list[Answer]:
        """Returns an answer for each of a batch of cases, whose photos have been prepared."""

    def describe_device(self) -> str:
        """Returns a sentence for the user on where the model runs."""


class FeatureSource(NamedTuple):
    """An embedder, and the input of the scoring graph that it fills."""

    input_name: str
    embedder: Embedder
    shape: Sequence[int]
    """The shape of one instance's features. Only a source for tagging needs it, to give zeros."""
    needed_for: Literal["scores", "tagging", "regions"]
    """When it must run: always, if a photo lacks its view, or if regions are asked for."""


class PreparedCases(NamedTuple):
    """A batch of cases whose views and cells have been read."""

    bags: Sequence[Bag]
    views: list[np.ndarray]
    """For each case, [instances]: the position of each one's view, or TO_TAG."""
    cells: Arrays
    """By the names of the graph's inputs."""


RegionFinder = Callable[[Sequence[Bag], EmbeddedCases, Sequence[Answer]], list[Answer]]
"""Takes a batch of cases and their answers with effects, and adds regions to the answers."""


class Predictor:
    """Answers cases with the outputs that the model's SavedModel would give."""

    def __init__(
        self,
        card: ModelCard,
        sources: Sequence[FeatureSource],
        cell_readers: Sequence[CellReader | None],
        scorer: Scorer,
        device_line: str,
        region_finder: RegionFinder | None = None,
    ) -> None:
        """Takes a reader of cells for each target, or None where its model has no columns.

        `device_line` is the sentence that `describe_device` returns. A `region_finder` is for a
        scorer that leaves regions in whole photos to be found afterwards.
        """
        self.card = card
        self._sources = sources
        self._cell_readers = cell_readers
        self._scorer = scorer
        self._device_line = device_line
        self._region_finder = region_finder
        self._input = input_for(card)
        self._answered = AnsweredFeatures()
        self._folded_views = [folded_text(view) for view in card.sub_bags]

    def answer(self, bags: Sequence[Bag], detail: Detail) -> list[Answer]:
        """Returns an answer for each of a batch of cases, whose photos have been prepared."""
        prepared = self.prepare(bags)
        embedded = self.embed(prepared, detail)
        answers: list[Answer] = []
        for outputs in self._scorer.score(embedded, detail):
            answers += split_by_case(word_outputs(outputs, self.card))
        if detail is Detail.REGIONS and self._region_finder:
            return self._region_finder(bags, embedded, answers)
        return answers

    def describe_device(self) -> str:
        return self._device_line

    def prepare(self, bags: Sequence[Bag]) -> PreparedCases:
        """Reads the cases' views and cells. Refuses a case that the model was not trained for."""
        views = []
        for bag in bags:
            check_fits(bag, self.card)
            views.append(self._view_positions(bag))
        texts = cells_of(bags, self.card)
        cells: Arrays = {}
        for target, reader in enumerate(self._cell_readers):
            if reader:
                cells |= named_cells(target, reader.read(texts))
        return PreparedCases(bags, views, cells)

    def embed(self, cases: PreparedCases, detail: Detail) -> EmbeddedCases:
        """Turns every instance into features, and runs only the embedders that this batch needs."""
        views = np.concatenate(cases.views)
        is_needed = {
            "scores": True,
            "tagging": TO_TAG in views,
            "regions": detail is Detail.REGIONS,
        }
        embedders = {}
        by_instance = {} if detail is Detail.ANSWER else self._answered.find(cases.bags)
        for source in self._sources:
            if source.input_name in by_instance:
                continue
            if is_needed[source.needed_for]:
                embedders[source.input_name] = source.embedder
            elif source.needed_for == "tagging":
                # The graph always runs the tagger, so it needs this input. Zeros will do, since
                # every photo has its view, and the tagger's choices are not used.
                by_instance[source.input_name] = np.zeros((len(views), *source.shape), np.float32)
        by_instance |= self._input.embed(cases.bags, embedders)
        if self.card.takes_proposals:
            by_instance |= self._input.extras(cases.bags)
        elif detail is Detail.ANSWER:
            # Those of proposals are padded to suit their batch, and would not fit in another.
            self._answered.keep(cases.bags, by_instance)
        return EmbeddedCases(cases.views, by_instance, cases.cells)

    def _view_positions(self, bag: Bag) -> np.ndarray:
        """Returns the position of each instance's view among the model's, or TO_TAG."""
        names = bag.instance_sub_bags
        if not self.card.reads_sub_bags:
            return np.zeros(len(names), np.int32)
        positions = {}
        for name in set(names):
            # Names match in any letter case, as in the SavedModel. `check_fits` has refused unknown
            # views, so a name that does not match is that of untagged photos.
            view = folded_text(served_view(name, self.card))
            is_known = view in self._folded_views
            positions[name] = self._folded_views.index(view) if is_known else TO_TAG
        return np.array([positions[name] for name in names], np.int32)
