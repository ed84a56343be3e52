"""One cell of the nested paper's tables: a design's test accuracy after each phase."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from nested_mil_tf.experiments.bench import Bench
from nested_mil_tf.methods.member import Member
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.tower_inputs import TowerInputs
from nested_mil_tf.reports.paper_protocol import sampled_scores, surest
from nested_mil_tf.train_loop.feeds import Feed, any_size, make_feed
from nested_mil_tf.train_loop.trial import Trial
from tf_records import storage
from tf_records.bag import SPLITS
from tf_records.pipeline.batch_plans import Sampling, single_photo_layouts

STAGES = ("Phase 1", "Phase 2, FC1", "Phase 2, CL", "Phase 2, FC2")
PRETRAINING = "Pretraining"
_BATCH = 64


def accuracies(bench: Bench, config: NestedConfig) -> dict[str, dict[str, Any]]:
    """By stage: the percentage right on "all" test bags and on "complete" ones, and which are
    "right". The last stage also has the complete bags' percentage with each sub-bag hidden, under
    its position.

    Individual nets are the paper's baseline after pretraining. They then get the same phases as
    the nested network, so that neither has had more training.
    """
    found = {}
    if config.towers == "individual":
        config = replace(config, fill="masked")
        tested = partial(_tested_after_pretraining, bench, config)
        found[PRETRAINING] = bench.remembered(bench.trial_name(config), tested)
        config = replace(config, phases_alone=True)
    name = bench.trial_name(config)
    if not storage.exists(bench.result_path(f"{name}/{STAGES[-1]}")):
        pretraining, _ = _pretraining(bench, config)
        for phase, member, trial in bench.runner.stepwise(name, config, bench.split, pretraining):
            assert isinstance(member.network, NestedNetwork)
            ends = ("phase 1", "FC1", f"CL {member.network.depth}", "FC2")
            if phase in ends:
                stage = STAGES[ends.index(phase)]
                encoded = _frozen_feed(member.network, trial)
                tested = partial(_tested, bench, member, phase == ends[-1], encoded)
                bench.remembered(f"{name}/{stage}", tested)
    paths = {stage: bench.result_path(f"{name}/{stage}") for stage in STAGES}
    return found | {s: storage.read_json(path) for s, path in paths.items() if storage.exists(path)}


def pretrained(bench: Bench, config: NestedConfig) -> Member:
    """The individual nets."""
    return _pretraining(bench, replace(config, towers="individual"))[1]


def _tested_after_pretraining(bench: Bench, config: NestedConfig) -> dict[str, Any]:
    return _tested(bench, pretrained(bench, config))


def relevance(bench: Bench) -> np.ndarray:
    """By row: the probability that a photo's own individual net gives to its bag's class."""
    records, member = bench.records, pretrained(bench, bench.start)
    network, bags = member.network, records.labelled(*SPLITS)
    layouts = single_photo_layouts(
        records, bags, Sampling(bench.start.slots), _BATCH, np.random.default_rng(0)
    )
    score = any_size(
        lambda batch: network.scores(
            network.embed(batch.instances, batch.slots, {}), batch.slots, {}
        )
    )
    values = np.zeros(records.row_count)
    feed = make_feed(records, bench.runner.task, bench.runner.workspace.instances(member.encoder))
    for layout, batch in zip(layouts, feed(layouts), strict=True):
        values[layout.rows] = (softmax(score(batch), axis=1) * batch.targets).sum(axis=1)
    return values


def _pretraining(bench: Bench, config: NestedConfig) -> tuple[str, Member]:
    """Single photos know nothing of fills, slots or pooling, so all such cells share it."""
    is_one = config.towers == "shared" or (config.towers == "separate" and not config.fine_tune)
    towers = "shared" if is_one else "individual"
    # Cells take this trial's encoder, and a frozen one leaves room for crops only if a fill asks.
    fill = "masked" if config.fine_tune else "reproduction"
    common = replace(bench.start, seed=config.seed, towers=towers, fill=fill)
    name = f"pretraining-{towers}-seed{config.seed}"
    return name, next(bench.runner.stepwise(name, common, bench.split))[1]


def _frozen_feed(network: NestedNetwork, trial: Trial) -> Feed | None:
    """A frozen backbone's features and neutral instances are the same for every test."""
    if not trial.encoder.frozen:
        return None
    return TowerInputs(network, trial, None).entering_at(0, individual=False)[1]


def _tested(
    bench: Bench, member: Member, with_hiding: bool = False, encoded: Feed | None = None
) -> dict[str, Any]:
    records, test = bench.records, bench.records.labelled("test")
    truth = records.targets(test).argmax(axis=1)
    complete = (records.counts[test] > 0).all(axis=1)
    hidden = [None, *range(records.counts.shape[1] if with_hiding else 0)]
    samples = sampled_scores(member, records, test, hidden, encoded)
    right = [surest(softmax(own, axis=-1)).argmax(axis=1) == truth for own in samples]
    figures = {"all": 100 * float(right[0].mean()), "right": right[0].tolist()}
    if complete.any():
        for key, own in zip(["complete", *map(str, hidden[1:])], right, strict=True):
            figures[key] = 100 * float(own[complete].mean())
    return figures
