import threading

import numpy as np
import pytest

from nested_mil_tf.methods.nested.layers import Tower
from nested_mil_tf.methods.nested.neutral import FIRST_STEPS, NeutralFill
from nested_mil_tf.methods.nested.phases import nested_phases
from nested_mil_tf.methods.nested.solver import CAPACITY, NeutralSolver
from nested_mil_tf.train_loop.feeds import Batch
from tests.nested_mil_tf.builders import (
    IMAGE_SIZE,
    TUNED_CNN,
    Watcher,
    noise_pixels,
    open_trial,
    randomise,
    small_cnn,
    tiny_config,
)
from tests.tf_records.builders import alternating_bags, photo_bag, records_of
from tf_records.pipeline.batch_plans import EMPTY, OPEN, BatchPlan

# Tinted, because the embeddings of plain noise are all alike.
PHOTOS = noise_pixels(4) * np.float32([[1, 0, 0], [0, 0, 1], [0, 1, 0], [1, 1, 1]])[:, None, None]
SLOTS = np.int32([[[0, 1, OPEN], [2, OPEN, OPEN]], [[3, 3, 3], [EMPTY] * 3]])


@pytest.fixture(scope="module")
def tower():
    made = Tower(small_cnn(), "float32", small_cnn().width, unit_length=False)
    randomise([block.weights[1] for block in made.blocks], scale=0.05)
    return made


@pytest.fixture(scope="module")
def solver(tower):
    return NeutralSolver(tower.run_blocks, IMAGE_SIZE, tower.width)


def residuals(solver, pixels, targets):
    errors = solver.embed(pixels).numpy() - targets
    return np.linalg.norm(errors, axis=1) / np.linalg.norm(targets, axis=1)


def tolerances(count):
    return np.full(count, 0.12, np.float32)


def filled(fill, photos=PHOTOS):
    plan = BatchPlan(np.array([7, 8]), SLOTS, np.arange(4), np.zeros(4))
    (batch,) = fill.feed(lambda _: [Batch(photos, SLOTS, None, None, {})])([plan])
    return batch


def test_solving_lowers_the_residual_in_range_and_changes_no_weight(tower, solver):
    targets = solver.embed(PHOTOS).numpy().reshape(2, 2, -1).mean(axis=1)
    watcher = Watcher({"tower": tower})
    pixels, curve = solver.solve(PHOTOS[::2], targets, tolerances(2), 60)
    np.testing.assert_allclose(curve[0], residuals(solver, PHOTOS[::2], targets), rtol=1e-4)
    np.testing.assert_allclose(curve[-1], residuals(solver, pixels, targets), rtol=1e-4)
    assert curve.shape == (61, 2)
    assert (np.diff(curve, axis=0) <= 0).all()
    assert (curve[-1] < curve[0] / 2).all()
    assert 0 <= pixels.min() <= pixels.max() <= 255
    assert watcher.moved() == set()


def test_a_solution_does_not_depend_on_its_company(solver):
    targets = solver.embed(PHOTOS).numpy()
    chosen = np.arange(CAPACITY + 1) % 3
    together = solver.solve(PHOTOS[chosen], targets[[1, 1, 3]][chosen], tolerances(len(chosen)), 3)
    alone = solver.solve(PHOTOS[2:3], targets[3:], tolerances(1), 3)
    np.testing.assert_allclose(together.residuals[:, [2, -1]] - alone.residuals, 0, atol=1e-3)
    np.testing.assert_array_equal(together.pixels[1], PHOTOS[1])


def test_open_slots_get_an_instance_that_keeps_the_sub_bags_mean(solver):
    batch = filled(NeutralFill([solver, solver]))
    assert batch.slots.tolist() == [[[0, 1, 4], [2, 5, 5]], SLOTS[1].tolist()]
    np.testing.assert_array_equal(batch.instances[:4], PHOTOS)
    embedded = solver.embed(PHOTOS).numpy()
    means = np.stack([embedded[:2].mean(axis=0), embedded[2]])
    assert (residuals(solver, batch.instances[4:], means) < 0.18).all()
    assert np.abs(batch.instances[5] - PHOTOS[2]).mean() > 10


def test_the_towers_solvers_run_at_the_same_time(tower, solver):
    other, both_begun = (
        NeutralSolver(tower.run_blocks, IMAGE_SIZE, tower.width),
        threading.Barrier(2),
    )

    class Waiting:
        def __init__(self, solver):
            self.solver, self.embed = solver, solver.embed

        def solve(self, *arguments):
            both_begun.wait(timeout=60)
            return self.solver.solve(*arguments)

    together = filled(NeutralFill([Waiting(solver), Waiting(other)]))
    np.testing.assert_allclose(
        together.instances, filled(NeutralFill([solver] * 2)).instances, atol=3
    )


def test_photos_that_look_alike_are_still_solved_for(solver):
    fill = NeutralFill([solver, solver])
    filled(fill, 0.6 * PHOTOS[3] + 0.4 * noise_pixels(4))
    curve = fill.take_log().curves[0]
    assert curve[-1] < 0.61 * curve[0] < 0.61 * 0.12


def test_a_lone_photo_is_solved_through_an_untrained_tower():
    new = Tower(small_cnn(), "float32", small_cnn().width, unit_length=False)
    fill = NeutralFill([NeutralSolver(new.run_blocks, IMAGE_SIZE, new.width)] * 2)
    filled(fill)
    assert max(curve[-1] for curve in fill.take_log().curves) < 0.18


def test_later_solves_start_from_kept_solutions_even_after_a_restart(solver):
    first, resumed = NeutralFill([solver, solver]), NeutralFill([solver, solver])
    filled(first)
    resumed.restore(first.state())
    filled(resumed)
    before, after = (np.array(fill.take_log().curves) for fill in (first, resumed))
    assert after.shape[1] < before.shape[1] == FIRST_STEPS + 1
    np.testing.assert_allclose(after[:, 0], before[:, -1], atol=0.005)


@pytest.mark.parametrize("fine_tune", [True, False])
def test_a_phase_is_fed_no_open_slot(tmp_path, fine_tune):
    counts = [{"front": 2, "side": 3}, {"front": 1}, {"front": 2, "side": 2}]
    records = records_of(tmp_path / "records", alternating_bags(photo_bag, counts))
    settings = TUNED_CNN | {"fine_tune": fine_tune}
    config = tiny_config(slots=[3, 3], fill="optimization", **settings)
    (phase,) = nested_phases(*open_trial(records, config, tmp_path))
    plans = phase.plan_epoch(np.random.default_rng(0))
    added = 0
    for plan, batch in zip(plans, phase.feed(plans), strict=True):
        assert ((batch.slots >= 0) == (records.counts[plan.bags] > 0)[..., None]).all()
        added += len(batch.instances) - len(plan.rows)
    assert added == 3


def test_max_pooling_leaves_nothing_to_solve():
    assert tiny_config(fill="optimization", pooling="max").sampling().fill == "masked"


def test_locked_towers_are_solved_once_a_phase(tmp_path):
    records = records_of(tmp_path / "records", alternating_bags(photo_bag, [{"front": 2}] * 2))
    config = tiny_config(fill="optimization", paper_schedule=True, **TUNED_CNN)
    network, trial = open_trial(records, config, tmp_path)
    phase = next(phase for phase in nested_phases(network, trial) if phase.name == "FC1")
    for epoch in range(2):
        (batch,) = phase.feed(phase.plan_epoch(np.random.default_rng(epoch)))
        assert batch.instances.shape == (6, network.width)
        assert (batch.slots >= 0).all()
    assert len(trial.board.solver_log().curves) == 2
