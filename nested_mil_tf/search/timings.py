"""How long work would take, from the backbones that have been timed on this machine."""

import timeit
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.calibration.float32_moves import sample_size
from nested_mil_tf.config import ModelConfig, RegionChoice
from nested_mil_tf.encoders.feature_cache import count_uncached, seconds_a_photo
from nested_mil_tf.encoders.photo_encoder import PhotoEncoder
from nested_mil_tf.encoders.quantised import in_int8
from nested_mil_tf.learners.stack import MOST_STACKED_BAGS
from nested_mil_tf.methods import method_named
from nested_mil_tf.search.deadline import OtherWork
from nested_mil_tf.train_loop.machine import BFLOAT16_SPEEDUP, int8_speedup
from nested_mil_tf.train_loop.workspace import Workspace
from tf_records.bag import UNTAGGED_SUB_BAG

# A backbone's gigaflops are listed for a photo of this side.
_LISTED_SIDE = 224
# Converting a backbone to LiteRT takes as long as embedding this many photos in float32.
_PHOTOS_FOR_CONVERSION = 400
_SECONDS_TO_TRACE_FINE_TUNING = 60
# The checks after training, such as the search for reused photos.
_CHECKS_SECONDS_A_PHOTO = 0.003
_TREE_SECONDS_A_CELL = 1e-4
# A sentence encoder takes so many times as long as its products of matrices.
_TEXT_WORK_TO_PRODUCTS = 1.6
_LEAST_GIGAFLOPS_WORTH_TIMING = 10_000
# As a limit on the photos of a view, 0 stands for no limit.
_ALL_PHOTOS = 0


class BackbonePass(NamedTuple):
    """What a backbone computes for a config. Configs with equal passes share their features."""

    backbone: str | None
    image_size: int
    precision: str
    is_int8: bool
    region_choice: RegionChoice | None
    square_side: int
    tuned_for: str | None
    """The whole config, if it fine-tunes the backbone, which no other can then share."""


def backbone_pass(config: ModelConfig) -> BackbonePass:
    """Returns a key that is equal for configs that can share one pass of a backbone."""
    return BackbonePass(
        config.backbone,
        config.image_size,
        config.precision,
        in_int8(config),
        config.region_choice,
        config.square_side,
        tuned_for=repr(config) if config.fine_tune else None,
    )


def gigaflops_a_photo(config: ModelConfig) -> float:
    """Returns the backbone's work for one photo, seen whole and, if asked for, as squares."""
    if config.backbone is None:
        return 0.0
    pixels = config.image_size**2 + config.square_side**2
    return spec_for(config.backbone).gigaflops * pixels / _LISTED_SIDE**2


class _Timing(NamedTuple):
    """How fast one backbone ran."""

    config: ModelConfig
    seconds_a_gigaflop: float
    """In the config's floating-point precision, even if it was timed in int8."""


class Timings:
    """Estimates in seconds, which are the same on every machine of a cluster.

    A backbone that has not been timed is taken to do its gigaflops as fast as one that has. So
    none is downloaded or converted only to learn that it is too slow.
    """

    def __init__(self, workspace: Workspace, other: OtherWork) -> None:
        self._workspace = workspace
        self._other = other
        self._encoders: dict[BackbonePass, PhotoEncoder] = {}
        self._timings: dict[BackbonePass, _Timing] = {}

    def load(self, config: ModelConfig) -> PhotoEncoder | None:
        """Loads and returns the config's frozen encoder of photos. It is None for vectors.

        Once it is loaded, `features` can ask the cache, and counts only the photos that it lacks.
        The download is not counted against the budget, so that a slow connection costs no accuracy.
        """
        frozen = _frozen(config)
        with self._other.stopwatch.paused():
            encoder = self._workspace.encoder(frozen)
        if not isinstance(encoder, PhotoEncoder):
            return None
        return self._encoders.setdefault(backbone_pass(frozen), encoder)

    def is_timed(self, config: ModelConfig) -> bool:
        return config.backbone is None or backbone_pass(_frozen(config)) in self._timings

    def time(self, config: ModelConfig) -> None:
        """Loads the config's backbone and runs it on a few photos, unless that has been done."""
        if not self.is_timed(config):
            frozen = _frozen(config)
            seconds = self.broadcast_from_chief(self._measure(frozen)) * self._int8_gain(frozen)
            timing = _Timing(frozen, seconds / gigaflops_a_photo(frozen))
            self._timings[backbone_pass(frozen)] = timing

    def a_photo(self, config: ModelConfig) -> float:
        """Returns the time of one photo's pass in the config's precision, without int8."""
        if config.backbone is None:
            return 0.0
        if not self._timings:
            self.time(config)
        timing = self._timings.get(backbone_pass(_frozen(config)))
        if timing is None:
            # Another backbone's timing stands in, in the same precision if possible. The heaviest
            # is best, since decoding the photos is the smallest part of its time.
            timing = max(
                self._timings.values(),
                key=lambda timed: (
                    timed.config.precision == config.precision,
                    gigaflops_a_photo(timed.config),
                ),
            )
        return timing.seconds_a_gigaflop * gigaflops_a_photo(config)

    def features(self, config: ModelConfig) -> float:
        """Returns the time to compute the training photos' features that the cache lacks."""
        rows = self._rows_to_embed(config)
        encoder = self._encoders.get(backbone_pass(_frozen(config)))
        photos: float = len(rows)
        if encoder:
            photos = self.broadcast_from_chief(
                count_uncached(self._workspace.records, encoder, rows)
            )
        if not photos:
            return 0.0
        if config.sampling().mirror:
            photos *= 2
        seconds = photos * self.a_photo(config) / self._int8_gain(config)
        if in_int8(config) and not encoder:
            seconds += _PHOTOS_FOR_CONVERSION * self._a_photo_in_float32(config)
        return seconds

    def fine_tuning(self, config: ModelConfig) -> float:
        """Returns the time of one trial that trains the backbone, in any cross-validation too."""
        photos = method_named(config.method).passes_to_fine_tune(config) * self.photo_count
        seconds = _SECONDS_TO_TRACE_FINE_TUNING + photos * self.a_photo(config)
        return seconds * (1 + self._other.repeats)

    def rescoring(self, config: ModelConfig) -> float:
        """Returns the time to score a sample again in float32, after training in int8."""
        if not in_int8(config):
            return 0.0
        cases = max(len(self._workspace.bags), 1)
        photos = len(self._workspace.seen_rows(config.photos_a_view)) * sample_size(cases) / cases
        return photos * self._a_photo_in_float32(config)

    def evaluation(self, config: ModelConfig) -> float:
        """Returns the time to score the test cases in training's precision, if the command will."""
        if not self._other.evaluates:
            return 0.0
        records = self._workspace.records
        photos = int(records.counts[records.labelled("test")].sum())
        return photos * self.a_photo(config) / self._int8_gain(config)

    def evaluation_in_float32(self, config: ModelConfig) -> float:
        return self.evaluation(config) * self._int8_gain(config) * _keras_speedup(config)

    def greedy_trees(self) -> float:
        """Returns the time to fit LightGBM to the columns, in any cross-validation too."""
        workspace = self._workspace
        cases = min(len(workspace.all_bags), MOST_STACKED_BAGS)
        cells = cases * len(workspace.records.schema.columns)
        return _TREE_SECONDS_A_CELL * cells * workspace.task.outputs * (1 + self._other.repeats)

    def texts(self, gigaflops: float) -> float:
        """Returns the time that a sentence encoder takes for so much work."""
        return gigaflops * self._numpy_seconds_a_gigaflop * _TEXT_WORK_TO_PRODUCTS

    def checks(self) -> float:
        """Returns the time to fit the checks for review, such as the search for reused photos."""
        return _CHECKS_SECONDS_A_PHOTO * self.photo_count

    @property
    def photo_count(self) -> int:
        """Returns the number of photos in the cases that training sees."""
        return len(self._workspace.seen_rows(_ALL_PHOTOS))

    def broadcast_from_chief(self, figure: float) -> float:
        """Returns the chief's figure, so that all machines of a cluster take the same steps."""
        return float(
            self._workspace.placement.broadcast_from_chief(np.array([figure], np.float32))[0]
        )

    def _a_photo_in_float32(self, config: ModelConfig) -> float:
        return self.a_photo(config) * _keras_speedup(config)

    def _int8_gain(self, config: ModelConfig) -> float:
        """Returns how many times as fast its features are as in its floating-point precision."""
        return self._int8_speedup / _keras_speedup(config) if in_int8(config) else 1.0

    @cached_property
    def _int8_speedup(self) -> float:
        return self.broadcast_from_chief(int8_speedup())

    @cached_property
    def _numpy_seconds_a_gigaflop(self) -> float:
        """Times a product of two matrices, which is two gigaflops."""
        matrix = np.ones((1000, 1000), np.float32)
        seconds = min(timeit.repeat(lambda: matrix @ matrix, repeat=3, number=1))
        return self.broadcast_from_chief(seconds / 2)

    def _measure(self, config: ModelConfig) -> float:
        """Returns the seconds that a photo takes, by running the backbone on a few."""
        encoder = self.load(config)
        assert encoder
        rows = self._workspace.seen_rows(_ALL_PHOTOS)
        return seconds_a_photo(self._workspace.records, encoder, rows)

    def _rows_to_embed(self, config: ModelConfig) -> np.ndarray:
        """Returns the photos that the config trains on, and those that must be given a view."""
        rows = self._workspace.seen_rows(config.photos_a_view)
        records = self._workspace.records
        views = records.schema.sub_bags
        has_views_to_learn = len(set(views) - {UNTAGGED_SUB_BAG}) > 1
        if UNTAGGED_SUB_BAG in views and has_views_to_learn:
            every_row = self._workspace.seen_rows(_ALL_PHOTOS)
            _, view_numbers = records.locate(every_row)
            rows = np.union1d(rows, every_row[view_numbers == views.index(UNTAGGED_SUB_BAG)])
        return rows


def expected_seconds(workspace: Workspace, config: ModelConfig, other: OtherWork) -> float:
    """Returns about how long a recipe without a budget takes, or 0 if it is not worth timing."""
    timings = Timings(workspace, other)
    passes = config.epochs if config.fine_tune else 1
    if passes * timings.photo_count * gigaflops_a_photo(config) < _LEAST_GIGAFLOPS_WORTH_TIMING:
        return 0
    if config.fine_tune:
        training = (1 + other.later_targets) * timings.fine_tuning(config)
    else:
        timings.load(config)
        training = timings.features(config) + timings.rescoring(config)
    return training + timings.evaluation_in_float32(config) + timings.checks()


def _frozen(config: ModelConfig) -> ModelConfig:
    """Returns the config with its backbone frozen, for loading and timing.

    Freezing must not turn int8 on for a config that fine-tunes, so `may_quantise` is fixed too.
    """
    return replace(config, fine_tune=False, may_quantise=in_int8(config))


def _keras_speedup(config: ModelConfig) -> float:
    """Returns how many times as fast as float32 the config's floating-point precision is."""
    return BFLOAT16_SPEEDUP if config.precision == "bfloat16" else 1.0
