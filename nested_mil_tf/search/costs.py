"""How long a step would take, from what has been timed on this machine."""

from dataclasses import replace

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.feature_cache import lacking, seconds_a_photo
from nested_mil_tf.encoders.photo_encoder import PhotoEncoder
from nested_mil_tf.encoders.quantised import in_int8
from nested_mil_tf.train_loop.workspace import Workspace

# How many times as fast int8 is, and the photos that it encodes in the time of converting.
_INT8_GAIN, _CONVERSION_PHOTOS = {"float32": 2.5, "bfloat16": 1.5}, 1600
# An epoch in forward passes: of a backbone's top, of all of it, and of the paper's phases.
_TOP_PASSES, _WHOLE_PASSES, _PAPER_PASSES = 1, 4, 6
_TUNING_GRAPHS_SECONDS = 60
MOST_RESCORED_PHOTOS = 5000
"""So many held-out photos are scored again in float32 after training in int8."""
IN_FLOAT32_TIMES = {"float32": 1.0, "bfloat16": 2.5}
"""How many times as long float32 takes."""


def photo_work(config: ModelConfig) -> float:
    """Gigaflops for one photo's pass through the backbone."""
    if config.backbone is None:
        return 0.0
    return (
        spec_for(config.backbone).gigaflops
        * (config.image_size**2 + config.square_side**2)
        / 224**2
    )


def _int8_gain(config: ModelConfig) -> float:
    return _INT8_GAIN[config.precision] if in_int8(config) else 1


def _work_in_training(config: ModelConfig) -> float:
    return photo_work(config) / _int8_gain(config)


class Costs:
    """In seconds. A backbone that has not been timed is taken to work as fast as the last was."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._loaded: dict[tuple, PhotoEncoder] = {}
        self._paces: dict[tuple, float] = {}

    def load(self, config: ModelConfig) -> PhotoEncoder | None:
        """From now on, what the cache has of its features costs nothing."""
        frozen = replace(config, fine_tune=False, may_quantise=in_int8(config))
        encoder = self._workspace.encoder(frozen)
        if not isinstance(encoder, PhotoEncoder):
            return None
        return self._loaded.setdefault(features_of(config), encoder)

    def time(self, config: ModelConfig) -> None:
        """Loads its backbone, and runs it on a few photos."""
        encoder = self.load(config)
        if encoder and features_of(config) not in self._paces:
            records, rows = self._workspace.records, self._workspace.seen_rows(0)
            seconds = self._agreed(seconds_a_photo(records, encoder, rows))
            self._paces[features_of(config)] = seconds / _work_in_training(config)

    def a_photo(self, config: ModelConfig) -> float:
        if not self._paces:
            self.time(config)
        latest = [0.0, *self._paces.values()][-1]
        return self._paces.get(features_of(config), latest) * _work_in_training(config)

    def features(self, config: ModelConfig, bags: np.ndarray | None = None) -> float:
        """Of these bags, or of all, as far as the cache lacks them."""
        workspace = self._workspace if bags is None else self._workspace.of_some(bags)
        rows, encoder = (
            workspace.seen_rows(config.photos_a_view),
            self._loaded.get(features_of(config)),
        )
        count = self._agreed(lacking(workspace.records, encoder, rows)) if encoder else len(rows)
        if not count:
            return 0.0
        converting = _CONVERSION_PHOTOS if in_int8(config) and not encoder else 0
        return ((1 + config.sampling().mirror) * count + converting) * self.a_photo(config)

    def fine_tuning(self, config: ModelConfig) -> float:
        assert config.backbone
        of_top = _PAPER_PASSES if config.paper_schedule else _TOP_PASSES
        passes = of_top if spec_for(config.backbone).pretrained else _WHOLE_PASSES
        a_pass = self.photos * self._unquantised(replace(config, fine_tune=False))
        return _TUNING_GRAPHS_SECONDS + passes * config.epochs * a_pass

    @property
    def photos(self) -> int:
        return len(self._workspace.seen_rows(0))

    def evaluation(self, config: ModelConfig) -> float:
        records = self._workspace.records
        return records.counts[records.labelled("test")].sum() * self._unquantised(config)

    def rescoring(self, config: ModelConfig) -> float:
        """Returns the time to score held-out cases in float32, if the design trains in int8."""
        if not in_int8(config):
            return 0.0
        photos = min(len(self._workspace.seen_rows(config.photos_a_view)), MOST_RESCORED_PHOTOS)
        return photos * self._unquantised(config) * IN_FLOAT32_TIMES[config.precision]

    def _unquantised(self, config: ModelConfig) -> float:
        return self.a_photo(config) * _int8_gain(config)

    def _agreed(self, figure: float) -> float:
        """So that all machines of a cluster make one plan."""
        return float(self._workspace.placement.agreed(np.array([figure], np.float32))[0])


def features_of(config: ModelConfig) -> tuple:
    """Equal for designs that share one pass of a backbone."""
    if config.fine_tune:
        return (repr(config),)
    return (
        config.backbone,
        config.image_size,
        config.precision,
        in_int8(config),
        config.region_choice,
        config.square_side,
    )
