"""What the scoring graph takes, and running its LiteRT form. Imports no TensorFlow.

Light exports store the names of the graph's inputs, so those must not change.

A place is an instance's index within its case: a case's third photo is in place 2.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

import numpy as np

from nested_mil_tf.litert.graph import Arrays, Graph
from nested_mil_tf.tabular.reader import ReadCells
from tf_records import storage

TO_TAG = -1
"""Stands for a view's position in the graph's input, where the tagger is to choose the view."""
NO_VIEW = -1
"""Stands for a view's position in the graph's outputs, where there is none."""

VIEWS_INPUT = "sub_bags"
"""The input [cases, places] with the position of each instance's view, or TO_TAG."""
ROWS_INPUT = "numbers"
"""The input [cases, places] with each instance's row among the features, or -1 for padding."""
PROPOSALS_INPUT = "regions"
"""The input [instances, proposals, 4] of a model that takes the user's own regions."""
FEATURES_OUTPUT = "instance_features"
"""The output [cases, places, width] with what the first target's first member sees in each."""


class Detail(Enum):
    """How much a caller wants to know. The values name the graph's LiteRT files."""

    ANSWER = "answer"
    """The answer and the reasons for review."""
    EFFECTS = "explain"
    """Also the effect of each view, photo and column, and any instance that decides an output."""
    REGIONS = "regions"
    """Also regions in whole photos, if the model can find them. That runs the backbone again."""
    FEATURES = "features"
    """The answer, and FEATURES_OUTPUT. Only a run gives that."""


def features_input(encoder: int) -> str:
    """Returns the name of the input that takes the features of the encoder at this position."""
    return f"encoded_{encoder}"


def pixels_input(encoder: int) -> str:
    """Returns the name of the input that takes the same encoder's pixels, to find regions in."""
    return f"pixels_{encoder}"


def named_cells(target: int, cells: ReadCells) -> Arrays:
    """Returns the cells that were read for the target at this position, by the inputs' names."""
    named = {f"target_{target}_column_{n}": values for n, values in enumerate(cells.numbers)}
    named[f"target_{target}_blank"] = cells.blank
    named[f"target_{target}_unreadable"] = cells.unreadable
    return named


def cells_among(inputs: Mapping[str, np.ndarray], target: int, column_count: int) -> ReadCells:
    """Undoes `named_cells`. It takes tensors too."""
    numbers = [inputs[f"target_{target}_column_{n}"] for n in range(column_count)]
    blank = inputs[f"target_{target}_blank"]
    return ReadCells(numbers, blank, inputs[f"target_{target}_unreadable"])


@dataclass(frozen=True)
class EmbeddedCases:
    """A batch of cases as numbers. Their instances follow one another, case by case."""

    views: Sequence[np.ndarray]
    """For each case, [instances]: the position of each one's view, or TO_TAG."""
    by_instance: Arrays
    """The graph's inputs that have a row an instance: features, pixels and proposals."""
    by_case: Arrays
    """The graph's inputs that have a row a case: the cells."""

    def one_by_one(self) -> Iterator["EmbeddedCases"]:
        """Yields each case as a batch of its own."""
        start = 0
        for case, views in enumerate(self.views):
            end = start + len(views)
            by_instance = {name: array[start:end] for name, array in self.by_instance.items()}
            by_case = {name: array[case : case + 1] for name, array in self.by_case.items()}
            yield EmbeddedCases([views], by_instance, by_case)
            start = end

    def graph_inputs(self) -> Arrays:
        """Returns all the graph's inputs, with the views and the rows as [cases, places]."""
        counts = np.array([len(views) for views in self.views])
        is_used = np.arange(max(counts.max(), 1)) < counts[:, None]
        views = np.zeros(is_used.shape, np.int32)
        views[is_used] = np.concatenate(self.views)
        rows = np.full(is_used.shape, -1, np.int32)
        rows[is_used] = np.arange(counts.sum())
        # The feature cache may hold float16.
        by_instance = {
            name: np.asarray(array, np.float32) for name, array in self.by_instance.items()
        }
        if not counts.any():
            # Some ops fail on an empty batch, so it gets a row of zeros that no case refers to.
            by_instance = {
                name: np.zeros((1, *array.shape[1:]), array.dtype)
                for name, array in by_instance.items()
            }
        return {VIEWS_INPUT: views, ROWS_INPUT: rows, **by_instance, **self.by_case}


class Scorer(Protocol):
    """Runs the scoring graph."""

    def score(self, cases: EmbeddedCases, detail: Detail) -> list[Arrays]:
        """Returns the graph's outputs [cases, ...], in the cases' order, in one batch or more."""


class LiteRTScorer:
    """Runs the scoring graph from its LiteRT files, which take one case at a time.

    Those hold no backbone to run again, so they answer `Detail.REGIONS` as `Detail.EFFECTS`.
    """

    def __init__(self, folder: str, output_names: Mapping[str, Sequence[str]]) -> None:
        """Takes the names of each file's outputs in order, by the value of its `Detail`."""
        self._folder = folder
        self._output_names = output_names
        self._graphs: dict[Detail, Graph] = {}

    def score(self, cases: EmbeddedCases, detail: Detail) -> list[Arrays]:
        """Runs the graph on each case alone, and so returns one batch of outputs for each."""
        graph = self.open(Detail.EFFECTS if detail is Detail.REGIONS else detail)
        return [graph(case.graph_inputs()) for case in cases.one_by_one()]

    def open(self, detail: Detail) -> Graph:
        """Returns the graph for this detail, and opens its file the first time."""
        if detail not in self._graphs:
            path = litert_file(self._folder, detail)
            self._graphs[detail] = Graph(path, self._output_names[detail.value], threads=None)
        return self._graphs[detail]


def litert_file(folder: str, detail: Detail) -> str:
    return storage.join(folder, f"{detail.value}.tflite")
