"""How long a step would take, from what has been timed on this machine."""

from dataclasses import replace

import numpy as np

from nested_mil_tf.design import Design
from nested_mil_tf.features.backbones.catalogue import spec_for
from nested_mil_tf.features.feature_cache import lacking, seconds_a_photo
from nested_mil_tf.features.photo_encoder import PhotoEncoder
from nested_mil_tf.features.quantised import in_int8
from nested_mil_tf.training.workspace import Workspace

# How many times as fast int8 is, and the photos that it encodes in the time of converting.
_INT8_GAIN, _CONVERSION_PHOTOS = {"float32": 2.5, "bfloat16": 1.5}, 1600
# An epoch in forward passes: of a backbone's top, of all of it, and of the paper's phases.
_TOP_PASSES, _WHOLE_PASSES, _PAPER_PASSES = 1, 4, 6
_TUNING_GRAPHS_SECONDS = 60
MOST_RESCORED_PHOTOS = 5000
"""So many held-out photos are scored again in float32 after training in int8."""
IN_FLOAT32_TIMES = {"float32": 1.0, "bfloat16": 2.5}
"""How many times as long float32 takes."""


def photo_work(design: Design) -> float:
    """Gigaflops for one photo's pass through the backbone."""
    if design.backbone is None:
        return 0.0
    return (
        spec_for(design.backbone).gigaflops
        * (design.image_size**2 + design.square_side**2)
        / 224**2
    )


def _int8_gain(design: Design) -> float:
    return _INT8_GAIN[design.precision] if in_int8(design) else 1


def _work_in_training(design: Design) -> float:
    return photo_work(design) / _int8_gain(design)


class Costs:
    """In seconds. A backbone that has not been timed is taken to work as fast as the last was."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._loaded: dict[tuple, PhotoEncoder] = {}
        self._paces: dict[tuple, float] = {}

    def load(self, design: Design) -> PhotoEncoder | None:
        """From now on, what the cache has of its features costs nothing."""
        frozen = replace(design, fine_tune=False, may_quantise=in_int8(design))
        encoder = self._workspace.encoder(frozen)
        if not isinstance(encoder, PhotoEncoder):
            return None
        return self._loaded.setdefault(features_of(design), encoder)

    def time(self, design: Design) -> None:
        """Loads its backbone, and runs it on a few photos."""
        encoder = self.load(design)
        if encoder and features_of(design) not in self._paces:
            records, rows = self._workspace.records, self._workspace.seen_rows(0)
            seconds = self._agreed(seconds_a_photo(records, encoder, rows))
            self._paces[features_of(design)] = seconds / _work_in_training(design)

    def a_photo(self, design: Design) -> float:
        if not self._paces:
            self.time(design)
        latest = [0.0, *self._paces.values()][-1]
        return self._paces.get(features_of(design), latest) * _work_in_training(design)

    def features(self, design: Design, bags: np.ndarray | None = None) -> float:
        """Of these bags, or of all, as far as the cache lacks them."""
        workspace = self._workspace if bags is None else self._workspace.of_some(bags)
        rows, encoder = (
            workspace.seen_rows(design.photos_a_view),
            self._loaded.get(features_of(design)),
        )
        count = self._agreed(lacking(workspace.records, encoder, rows)) if encoder else len(rows)
        if not count:
            return 0.0
        converting = _CONVERSION_PHOTOS if in_int8(design) and not encoder else 0
        return ((1 + design.sampling().mirror) * count + converting) * self.a_photo(design)

    def fine_tuning(self, design: Design) -> float:
        assert design.backbone
        of_top = _PAPER_PASSES if design.paper_schedule else _TOP_PASSES
        passes = of_top if spec_for(design.backbone).pretrained else _WHOLE_PASSES
        a_pass = self.photos * self._unquantised(replace(design, fine_tune=False))
        return _TUNING_GRAPHS_SECONDS + passes * design.epochs * a_pass

    @property
    def photos(self) -> int:
        return len(self._workspace.seen_rows(0))

    def evaluation(self, design: Design) -> float:
        records = self._workspace.records
        return records.counts[records.labelled("test")].sum() * self._unquantised(design)

    def rescoring(self, design: Design) -> float:
        """Returns the time to score held-out cases in float32, if the design trains in int8."""
        if not in_int8(design):
            return 0.0
        photos = min(len(self._workspace.seen_rows(design.photos_a_view)), MOST_RESCORED_PHOTOS)
        return photos * self._unquantised(design) * IN_FLOAT32_TIMES[design.precision]

    def _unquantised(self, design: Design) -> float:
        return self.a_photo(design) * _int8_gain(design)

    def _agreed(self, figure: float) -> float:
        """So that all machines of a cluster make one plan."""
        return float(self._workspace.placement.agreed(np.array([figure], np.float32))[0])


def features_of(design: Design) -> tuple:
    """Equal for designs that share one pass of a backbone."""
    if design.fine_tune:
        return (repr(design),)
    return (
        design.backbone,
        design.image_size,
        design.precision,
        in_int8(design),
        design.region_choice,
        design.square_side,
    )
