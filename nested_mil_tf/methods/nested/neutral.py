"""The paper's "optimization" fill: gives a batch's open slots neutral instances (Figure 2).

A slot is open if the pipeline had no photo for it, and marked it `OPEN`. A neutral instance is a
made-up photo that embeds as the mean of its sub-bag's photos. It is solved for before the training
step sees the batch, so it is a constant there. Its residual is the distance of its embedding from
that mean, as a share of the mean's length.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.layers.threads import run_concurrently
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.solver import NeutralSolver
from nested_mil_tf.train_loop.board import SolverLog
from nested_mil_tf.train_loop.feeds import Batch, Feed
from tf_records.pipeline.batch_plans import OPEN, BatchPlan
from tf_records.progress import progress

FIRST_STEPS = 100
"""The most steps of a sub-bag's first solve."""
_STEPS_FROM_KEPT_SOLUTION = 5
_TOLERANCE = 0.12
_SHARE_OF_A_COPYS_RESIDUAL = 0.6
_MOST_KEPT_BYTES = 2**30
_GREY = 127.5
_GREY_NOISE = _GREY / 16
_MOST_PICTURES = 5


class SubBagKey(NamedTuple):
    """Names one sub-bag of one bag of the records."""

    bag: int
    sub_bag: int


class _Solved(NamedTuple):
    """One sub-bag's neutral instance, and its residual after each step."""

    key: SubBagKey
    pixels: np.ndarray
    residuals: np.ndarray


class NeutralFill:
    """Solves for the open slots of batches, with one of `solvers` for each sub-bag.

    It keeps each solution, to start the same sub-bag's next solve from, and a checkpoint can hold
    those. With `stops_early`, a solve ends once its residual is small.
    """

    def __init__(self, solvers: Sequence[NeutralSolver], stops_early: bool = True) -> None:
        self._solvers = solvers
        self._stops_early = stops_early
        self._kept: dict[SubBagKey, np.ndarray] = {}
        self._curves: list[np.ndarray] = []
        self._pictures: list[np.ndarray] = []

    def feed(self, pixels: Feed) -> Feed:
        """Returns the feed `pixels`, with neutral instances in its open slots.

        Each batch is solved when it is asked for, and so with the towers' current weights.
        """

        def filled(plans: Sequence[BatchPlan]) -> Iterator[Batch]:
            for plan, batch in zip(plans, pixels(plans), strict=True):
                solutions = self._solve_batch(plan, batch)
                self._keep(solutions)
                yield with_neutrals(plan, batch, solutions)

        return filled

    def embeddings(self, pixels: Feed, plans: Sequence[BatchPlan]) -> dict[SubBagKey, np.ndarray]:
        """Solves for every open sub-bag of the plans, and returns the solutions' embeddings.

        No solution is kept, so a resumed phase finds the same ones.
        """
        shown_plans = progress(plans, "Neutral instances", len(plans), "batches")
        embeddings: dict[SubBagKey, np.ndarray] = {}
        for plan, batch in zip(shown_plans, pixels(plans), strict=True):
            solutions = self._solve_batch(plan, batch)
            for solver, keys in self._by_solver(solutions).items():
                photos = np.stack([solutions[key] for key in keys])
                embeddings.update(zip(keys, solver.embed(photos).numpy(), strict=True))
        return embeddings

    def _by_solver(self, keys: Iterable[SubBagKey]) -> dict[NeutralSolver, list[SubBagKey]]:
        """Groups sub-bags by the solver of their tower."""
        groups = defaultdict(list)
        for key in keys:
            groups[self._solvers[key.sub_bag]].append(key)
        return groups

    def _solve_batch(self, plan: BatchPlan, batch: Batch) -> dict[SubBagKey, np.ndarray]:
        """Returns and logs the neutral pixels of each open sub-bag. The towers solve at once."""
        pixels = np.asarray(batch.instances, np.float32)
        photos = {}
        for key, slots in _open_sub_bags(plan, batch.slots):
            photos[key] = pixels[np.unique(slots[slots >= 0])]
        jobs = [
            partial(self._solve_tower, solver, {key: photos[key] for key in keys})
            for solver, keys in self._by_solver(photos).items()
        ]
        solutions = {}
        for solved in chain.from_iterable(run_concurrently(jobs)):
            solutions[solved.key] = solved.pixels
            self._curves.append(solved.residuals)
            if len(self._pictures) < _MOST_PICTURES:
                side_by_side = np.hstack([*photos[solved.key], solved.pixels])
                self._pictures.append(side_by_side.astype(np.uint8))
        return solutions

    def _solve_tower(
        self, solver: NeutralSolver, photos: Mapping[SubBagKey, np.ndarray]
    ) -> list[_Solved]:
        """Solves for some sub-bags of one tower, from their `photos` [photos, side, side, 3].

        It runs in a thread, so it changes nothing that is shared.
        """
        all_embeddings = solver.embed(np.concatenate(list(photos.values()))).numpy()
        ends = np.cumsum([len(of_sub_bag) for of_sub_bag in photos.values()])
        embeddings = dict(zip(photos, np.split(all_embeddings, ends[:-1]), strict=True))

        def solve(starts: Mapping[SubBagKey, np.ndarray], steps: int) -> list[_Solved]:
            """Solves for the sub-bags that `starts` names, each from its pixels there."""
            if not starts:
                return []
            means = np.stack([embeddings[key].mean(axis=0) for key in starts])
            tolerances = np.zeros(len(starts), np.float32)
            if self._stops_early:
                tolerances[:] = [_tolerance(embeddings[key]) for key in starts]
            start_pixels = np.stack(list(starts.values())).astype(np.float32)
            solution = solver.solve(start_pixels, means, tolerances, steps)
            return list(map(_Solved, starts, solution.pixels, solution.residuals.T))

        kept_starts = {key: self._kept[key] for key in photos if key in self._kept}
        new_starts = {
            key: _first_start(photos[key], embeddings[key])
            for key in photos
            if key not in kept_starts
        }
        return solve(new_starts, FIRST_STEPS) + solve(kept_starts, _STEPS_FROM_KEPT_SOLUTION)

    def _keep(self, solutions: Mapping[SubBagKey, np.ndarray]) -> None:
        """Keeps the solutions as uint8. Past `_MOST_KEPT_BYTES`, no new sub-bag is added."""
        for key, pixels in solutions.items():
            if key in self._kept or len(self._kept) * pixels.size < _MOST_KEPT_BYTES:
                self._kept[key] = pixels.round().astype(np.uint8)

    def take_log(self) -> SolverLog:
        """Returns what has been solved since the last call."""
        log = SolverLog(self._curves, self._pictures)
        self._curves = []
        self._pictures = []
        return log

    def state(self) -> dict[str, np.ndarray]:
        """Returns the kept solutions, each named BAG/SUB_BAG."""
        return {f"{key.bag}/{key.sub_bag}": pixels for key, pixels in self._kept.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Replaces the kept solutions by what `state` gave."""
        self._kept = {}
        for name, pixels in state.items():
            bag, sub_bag = name.split("/")
            self._kept[SubBagKey(int(bag), int(sub_bag))] = pixels


def neutral_fill_for(
    network: NestedNetwork, encoder: Encoder, stops_early: bool = True
) -> NeutralFill:
    """Returns a fill that solves through the network's towers, or through a frozen encoder."""
    side = network.config.image_size
    if encoder.blocks:  # It is frozen, and the towers have no blocks of their own.
        device = network.towers[0].device
        solvers = [NeutralSolver(lambda pixels: encoder(pixels, {}), side, network.width, device)]
    else:
        solvers = [
            NeutralSolver(tower.run_blocks, side, network.width, tower.device)
            for tower in network.towers
        ]
    if len(solvers) == 1:  # All sub-bags share it.
        solvers *= network.sub_bag_count
    return NeutralFill(solvers, stops_early)


def with_neutrals(plan: BatchPlan, batch: Batch, neutrals: Mapping[SubBagKey, np.ndarray]) -> Batch:
    """Adds one instance to the batch for each sub-bag with open slots, and points them all at it.

    `neutrals` are pixels or embeddings, as the batch's instances are.
    """
    all_slots = batch.slots.copy()
    added: list[np.ndarray] = []
    for key, slots in _open_sub_bags(plan, all_slots):
        # `slots` is a NumPy view, so this writes into `all_slots`.
        slots[slots == OPEN] = len(batch.instances) + len(added)
        added.append(neutrals[key][None])
    instances = np.concatenate([np.asarray(batch.instances, np.float32), *added])
    return batch._replace(instances=instances, slots=all_slots)


def _open_sub_bags(plan: BatchPlan, slots: np.ndarray) -> list[tuple[SubBagKey, np.ndarray]]:
    """Returns each sub-bag that has an open slot, with its part of `slots`, which is no copy."""
    return [
        (SubBagKey(int(plan.bags[position]), sub_bag), slots[position, sub_bag])
        for position, sub_bag in np.argwhere((slots == OPEN).any(axis=-1)).tolist()
    ]


def _first_start(photos: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Returns the pixels that a sub-bag's first solve starts from: the photo nearest the mean.

    A lone photo is the mean itself, and would give a mere copy, so that solve starts from grey.
    """
    if len(photos) == 1:
        # A little noise, because flat grey can leave every ReLU without a gradient.
        return np.random.default_rng(0).normal(_GREY, _GREY_NOISE, photos[0].shape)
    distances = np.linalg.norm(embeddings - embeddings.mean(axis=0), axis=1)
    return photos[distances.argmin()]


def _tolerance(embeddings: np.ndarray) -> float:
    """Returns the residual at which the solve for a sub-bag with these embeddings may stop.

    Where they lie close together, a mere copy of a photo would meet the usual tolerance, so the
    solution must then do clearly better than a copy.
    """
    mean = embeddings.mean(axis=0)
    nearest_distance = np.linalg.norm(embeddings - mean, axis=1).min()
    if not nearest_distance:  # A lone photo, or equal ones: nothing could do better than a copy.
        return _TOLERANCE
    copys_residual = float(nearest_distance / np.linalg.norm(mean))
    return min(_TOLERANCE, _SHARE_OF_A_COPYS_RESIDUAL * copys_residual)
