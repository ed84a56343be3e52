"""Filling a batch's open slots with neutral instances, before the training step sees it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.layers.devices import together
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.solver import Embedder, NeutralSolver
from nested_mil_tf.train_loop.board import SolverLog
from nested_mil_tf.train_loop.feeds import Batch, Feed
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.pipeline.filling import OPEN
from tf_records.progress import progress

FIRST_STEPS = 100
_LATER_STEPS = 5
_TOLERANCE = 0.12
_SHARE_OF_A_COPY = 0.6
_KEPT_BYTES = 2**30
_GREY = 127.5
_SHOWN = 5

Place = tuple[int, int]
"""A bag and one of its sub-bags."""


class NeutralFill:
    """Keeps each solution, to start the same sub-bag's next solve from."""

    def __init__(self, solvers: Sequence[NeutralSolver], stops_early: bool = True) -> None:
        self._solvers, self._stops_early = solvers, stops_early
        self._kept: dict[Place, np.ndarray] = {}
        self._curves: list[np.ndarray] = []
        self._pictures: list[np.ndarray] = []

    def feed(self, pixels: Feed) -> Feed:
        """`pixels`, with open slots solved against the towers' weights of the moment."""

        def filled(layouts: Sequence[BatchPlan]) -> Iterator[Batch]:
            for layout, batch in zip(layouts, pixels(layouts), strict=True):
                yield with_neutrals(layout, batch, self._solve(layout, batch, keep=True))

        return filled

    def embeddings(self, pixels: Feed, layouts: Sequence[BatchPlan]) -> dict[Place, np.ndarray]:
        """Of the solutions for `layouts`. None is kept, so a resumed phase finds the same ones."""
        shown = progress(layouts, "Neutral instances", len(layouts), "batches")
        embedded: dict[Place, np.ndarray] = {}
        for layout, batch in zip(shown, pixels(layouts), strict=True):
            solved = self._solve(layout, batch, keep=False)
            for solver, places in self._by_solver(solved).items():
                photos = np.stack([solved[place] for place in places])
                embedded.update(zip(places, solver.embed(photos).numpy(), strict=True))
        return embedded

    def _by_solver(self, places: Iterable[Place]) -> dict[NeutralSolver, list[Place]]:
        groups = defaultdict(list)
        for place in places:
            groups[self._solvers[place[1]]].append(place)
        return groups

    def _solve(self, layout: BatchPlan, batch: Batch, keep: bool) -> dict[Place, np.ndarray]:
        """The towers' solvers run together."""
        pixels, photos = np.asarray(batch.instances, np.float32), {}
        for row, sub_bag in _open_places(batch):
            named = batch.slots[row, sub_bag]
            photos[int(layout.bags[row]), sub_bag] = pixels[np.unique(named[named >= 0])]
        jobs = [
            partial(self._solve_tower, solver, {place: photos[place] for place in places})
            for solver, places in self._by_solver(photos).items()
        ]
        solved = {}
        for place, photo, curve in chain(*together(jobs)):
            solved[place] = photo
            if keep and (place in self._kept or len(self._kept) * photo.size < _KEPT_BYTES):
                self._kept[place] = photo.round().astype(np.uint8)
            if len(self._pictures) < _SHOWN:
                self._pictures.append(np.hstack([*photos[place], photo]).astype(np.uint8))
            self._curves.append(curve)
        return solved

    def _solve_tower(
        self, solver: NeutralSolver, photos: Mapping[Place, np.ndarray]
    ) -> list[tuple[Place, np.ndarray, np.ndarray]]:
        """Each place with its solution and its residuals. It changes nothing that is shared."""
        embedded = solver.embed(np.concatenate(list(photos.values()))).numpy()
        ends = np.cumsum([len(own) for own in photos.values()])
        embeddings = dict(zip(photos, np.split(embedded, ends[:-1]), strict=True))
        solved: list[tuple[Place, np.ndarray, np.ndarray]] = []
        for is_kept, steps in ((False, FIRST_STEPS), (True, _LATER_STEPS)):
            if places := [place for place in photos if (place in self._kept) == is_kept]:
                starts = [
                    self._kept[place] if is_kept else _start(photos[place], embeddings[place])
                    for place in places
                ]
                solution = solver.solve(
                    np.stack(starts).astype(np.float32),
                    np.stack([embeddings[place].mean(axis=0) for place in places]),
                    np.array(
                        [self._stops_early * _goal(embeddings[c]) for c in places], np.float32
                    ),
                    steps,
                )
                solved += zip(places, solution.pixels, solution.residuals.T, strict=True)
        return solved

    def take_log(self) -> SolverLog:
        """Since the last call: each solve's residuals, and a few solutions beside their photos."""
        log = SolverLog(self._curves, self._pictures)
        self._curves, self._pictures = [], []
        return log

    def state(self) -> dict[str, np.ndarray]:
        return {f"{bag}/{sub_bag}": photo for (bag, sub_bag), photo in self._kept.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        places = {tuple(map(int, name.split("/"))): photo for name, photo in state.items()}
        self._kept = {(place[0], place[1]): photo for place, photo in places.items()}


def neutral_fill_for(
    network: NestedNetwork, encoder: Encoder, stops_early: bool = True
) -> NeutralFill:
    embedders: list[Embedder] = [tower.advance for tower in network.towers]
    if encoder.blocks:
        embedders = [lambda pixels: encoder(pixels, {})]
    solvers = [
        NeutralSolver(embed, network.config.image_size, network.width, device)
        for embed, device in zip(embedders, network.tower_devices, strict=False)
    ]
    return NeutralFill(solvers * (network.sub_bag_count // len(solvers)), stops_early)


def _open_places(batch: Batch) -> list[list[int]]:
    return np.argwhere((batch.slots == OPEN).any(axis=-1)).tolist()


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


def with_neutrals(layout: BatchPlan, batch: Batch, solved: Mapping[Place, np.ndarray]) -> Batch:
    """Adds one instance for each sub-bag with open slots, and points them all at it."""
    slots, added = batch.slots.copy(), list[np.ndarray]()
    for row, sub_bag in _open_places(batch):
        own = slots[row, sub_bag]
        own[own == OPEN] = len(batch.instances) + len(added)
        added.append(solved[int(layout.bags[row]), sub_bag][None])
    instances = np.concatenate([np.asarray(batch.instances, np.float32), *added])
    return batch._replace(instances=instances, slots=slots)
