"""How long a step would take, from what has been timed on this machine."""

from dataclasses import replace

import numpy as np

from nested_mil_tf.design import Design
from nested_mil_tf.features.backbones.catalogue import spec_for
from nested_mil_tf.features.feature_cache import lacking, seconds_a_photo
from nested_mil_tf.features.photo_encoder import PhotoEncoder
from nested_mil_tf.training.workspace import Workspace


def photo_work(design: Design) -> float:
    """Gigaflops for one photo's pass through the backbone."""
    if design.backbone is None:
        return 0.0
    return (
        spec_for(design.backbone).gigaflops * (design.image_size**2 + design.cell_side**2) / 224**2
    )


class Costs:
    """In seconds. A backbone that has not been timed is taken to work as fast as the last was."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._timed: dict[tuple, PhotoEncoder] = {}
        self._paces: dict[tuple, float] = {}

    def time(self, design: Design) -> None:
        """Loads its backbone, and runs it on a few photos."""
        encoder = self._workspace.encoder(replace(design, fine_tune=False))
        if isinstance(encoder, PhotoEncoder) and features_of(design) not in self._timed:
            records, rows = self._workspace.records, self._workspace.seen_rows(0)
            self._timed[features_of(design)] = encoder
            seconds = self._agreed(seconds_a_photo(records, encoder, rows))
            self._paces[features_of(design)] = seconds / photo_work(design)

    def a_photo(self, design: Design) -> float:
        if not self._paces:
            self.time(design)
        latest = [0.0, *self._paces.values()][-1]
        return self._paces.get(features_of(design), latest) * photo_work(design)

    def features(self, design: Design, bags: np.ndarray | None = None) -> float:
        """Of these bags, or of all, as far as the cache lacks them."""
        workspace = self._workspace if bags is None else self._workspace.of_some(bags)
        rows, encoder = (
            workspace.seen_rows(design.photos_a_view),
            self._timed.get(features_of(design)),
        )
        count = self._agreed(lacking(workspace.records, encoder, rows)) if encoder else len(rows)
        return (1 + design.sampling().mirror) * count * self.a_photo(design)

    def one_pass(self, design: Design) -> float:
        """Over every training photo, whatever the cache has."""
        return len(self._workspace.seen_rows(0)) * self.a_photo(design)

    def evaluation(self, design: Design) -> float:
        records = self._workspace.records
        return records.counts[records.labelled("test")].sum() * self.a_photo(design)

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
        design.region_choice,
        design.cell_side,
    )
