"""MIML-FCN+'s own settings."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nested_mil_tf.config import ModelConfig, RegionChoice, WindowShapes
from nested_mil_tf.settings import flag


@dataclass(frozen=True, kw_only=True)
class MimlConfig(ModelConfig):
    """The shape of a stream, its loss, and the regions that are a photo's instances."""

    method: ClassVar[str] = "miml"

    layer_pairs: int = flag("1x1 convolution and ReLU pairs.", 1, least=0)
    filters: int = flag("Filters of each layer pair.", 256, least=1)
    pool_filters: bool = False
    """Take the max of the last layer pair's filters, and not of the classifier's scores."""
    loss: Literal["square", "ranking", "logistic"] = flag(
        "The case's loss; logistic is not the paper's.", "square"
    )
    neighbours: int = flag(
        "k of the nearest-neighbour graph (the paper's is 5); 0 for none.", 0, least=0
    )
    regions: Literal["windows", "proposals"] = flag(
        "Windows made in the graph, or the records' proposals (the default if they have any).",
        "windows",
        needs="backbone",
    )
    window_shapes: WindowShapes = "squares"
    roi_bins: int = flag(
        "ROI pooling's bins a side: 1, or the paper's 7 with vgg16.",
        1,
        least=1,
        below=8,
        needs="backbone",
    )
    deep_regions: bool = True
    """Describe regions by a convolutional backbone's coarsest map too."""
    warm_up_epochs: int = 0
    """First epochs that pool by the mean. Under the max, a key instance that starts low would
    never get a gradient."""
    takes_turns_alone: bool = False
    """Take the loss stream's later turns without a slack stream, so as to train as long."""
    feature_noise: float = 0.0
    """Gaussian noise on the features in training, in standard deviations."""
    feature_limit: float | None = None
    """Standardised features are cut off here, so that a rare spike can't win every max."""
    marked_class: int = 1
    """The one of two exclusive classes that an instance can show; the other is its absence."""

    @property
    def region_choice(self) -> RegionChoice:
        from_proposals = self.regions == "proposals"
        return RegionChoice(from_proposals, self.window_shapes, self.roi_bins, self.deep_regions)
