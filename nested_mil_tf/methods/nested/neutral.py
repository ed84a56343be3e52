"""Filling a batch's open slots with neutral instances, before the training step sees it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nested_mil_tf.inputs import Encoder
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.solver import Embedder, NeutralSolver
from nested_mil_tf.training.feeds import Batch, Feed
from tf_records.filling import OPEN
from tf_records.layouts import Layout
from tf_records.progress import progress

FIRST_STEPS = 100
_LATER_STEPS = 5
_TOLERANCE = 0.12
_SHARE_OF_A_COPY = 0.6
_KEPT_BYTES = 2**30
_GREY = 127.5
_SHOWN = 5

Cell = tuple[int, int]
"""A bag and one of its sub-bags."""


class NeutralFill:
    """Keeps each solution, to start the same sub-bag's next solve from."""

    def __init__(self, solvers: Sequence[NeutralSolver], stops_early: bool = True) -> None:
        self._solvers, self._stops_early = solvers, stops_early
        self._kept: dict[Cell, np.ndarray] = {}
        self._curves: list[np.ndarray] = []
        self._pictures: list[np.ndarray] = []

    def feed(self, pixels: Feed) -> Feed:
        """`pixels`, with open slots solved against the towers' weights of the moment."""

        def filled(layouts: Sequence[Layout]) -> Iterator[Batch]:
            for layout, batch in zip(layouts, pixels(layouts), strict=True):
                yield with_neutrals(layout, batch, self._solve(layout, batch, keep=True))

        return filled

    def embeddings(self, pixels: Feed, layouts: Sequence[Layout]) -> dict[Cell, np.ndarray]:
        """Of the solutions for `layouts`. None is kept, so a resumed phase finds the same ones."""
        shown = progress(layouts, "Neutral instances", len(layouts), "batches")
        return {
            cell: self._solvers[cell[1]].embed(photo[None])[0].numpy()
            for layout, batch in zip(shown, pixels(layouts), strict=True)
            for cell, photo in self._solve(layout, batch, keep=False).items()
        }

    def _solve(self, layout: Layout, batch: Batch, keep: bool) -> dict[Cell, np.ndarray]:
        photos = np.asarray(batch.instances, np.float32)
        groups: dict[tuple[NeutralSolver, bool], list[tuple[Cell, np.ndarray]]] = {}
        for row, sub_bag in _open_cells(layout):
            cell, named = (int(layout.bags[row]), sub_bag), layout.slots[row, sub_bag]
            key = (self._solvers[sub_bag], cell in self._kept)
            groups.setdefault(key, []).append((cell, np.unique(named[named >= 0])))
        solved = {}
        for (solver, is_kept), group in groups.items():
            cells, members = zip(*group, strict=True)
            embedded = solver.embed(photos[np.concatenate(members)]).numpy()
            embeddings = np.split(embedded, np.cumsum([len(own) for own in members])[:-1])
            starts = [
                self._kept[cell] if is_kept else _start(photos[own], own_embeddings)
                for cell, own, own_embeddings in zip(cells, members, embeddings, strict=True)
            ]
            solution = solver.solve(
                np.stack(starts).astype(np.float32),
                np.stack([own.mean(axis=0) for own in embeddings]),
                np.array([self._stops_early * _goal(own) for own in embeddings], np.float32),
                _LATER_STEPS if is_kept else FIRST_STEPS,
            )
            for cell, own, photo in zip(cells, members, solution.pixels, strict=True):
                solved[cell] = photo
                if keep and (is_kept or len(self._kept) * photo.size < _KEPT_BYTES):
                    self._kept[cell] = photo.round().astype(np.uint8)
                if len(self._pictures) < _SHOWN:
                    self._pictures.append(np.hstack([*photos[own], photo]).astype(np.uint8))
            self._curves += list(solution.residuals.T)
        return solved

    def take_log(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Since the last call: each solve's residuals, and a few solutions beside their photos."""
        log = self._curves, self._pictures
        self._curves, self._pictures = [], []
        return log

    def state(self) -> dict[str, np.ndarray]:
        return {f"{bag}/{sub_bag}": photo for (bag, sub_bag), photo in self._kept.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        cells = {tuple(map(int, name.split("/"))): photo for name, photo in state.items()}
        self._kept = {(cell[0], cell[1]): photo for cell, photo in cells.items()}


def neutral_fill_for(
    network: NestedNetwork, encoder: Encoder, stops_early: bool = True
) -> NeutralFill:
    embedders: list[Embedder] = [tower.advance for tower in network.towers]
    if encoder.blocks:
        embedders = [lambda pixels: encoder(pixels, {})]
    solvers = [
        NeutralSolver(embed, network.design.image_size, network.width, device)
        for embed, device in zip(embedders, network.tower_devices, strict=False)
    ]
    return NeutralFill(solvers * (network.sub_bag_count // len(solvers)), stops_early)


def _open_cells(layout: Layout) -> list[list[int]]:
    return np.argwhere((layout.slots == OPEN).any(axis=-1)).tolist()


def _start(photos: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """The photo nearest the mean; grey for a lone photo, which would already be the answer."""
    if len(photos) == 1:
        # A little noise, because flat grey can leave every ReLU without a gradient.
        return np.random.default_rng(0).normal(_GREY, _GREY / 16, photos[0].shape)
    return photos[np.linalg.norm(embeddings - embeddings.mean(axis=0), axis=1).argmin()]


def _goal(embeddings: np.ndarray) -> float:
    """Where embeddings lie close together, a mere copy of a photo would meet the tolerance."""
    mean = embeddings.mean(axis=0)
    nearest = np.linalg.norm(embeddings - mean, axis=1).min()
    if not nearest:
        return _TOLERANCE
    return min(_TOLERANCE, _SHARE_OF_A_COPY * float(nearest / np.linalg.norm(mean)))


def with_neutrals(layout: Layout, batch: Batch, solved: Mapping[Cell, np.ndarray]) -> Batch:
    """Adds one instance for each sub-bag with open slots, and points them all at it."""
    slots, added = layout.slots.copy(), list[np.ndarray]()
    for row, sub_bag in _open_cells(layout):
        own = slots[row, sub_bag]
        own[own == OPEN] = len(layout.rows) + len(added)
        added.append(solved[int(layout.bags[row]), sub_bag][None])
    instances = np.concatenate([np.asarray(batch.instances, np.float32), *added])
    return batch._replace(instances=instances, slots=slots)
