"""The rules that version 1 left to the code of its day, and did not store.

They are written out here, and must never follow a change elsewhere. Each function gives what
version 2 would have stored.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Json = dict[str, Any]

# One flat design served both methods. These are the settings that only one of them has.
_NESTED_SETTINGS = {
    "balance_classes",
    "fill",
    "whole_rounds",
    "towers",
    "pooling",
    "pool_over",
    "head_width",
    "mirror",
    "hide_rate",
}
_MIML_SETTINGS = {
    "layer_pairs",
    "filters",
    "pool_filters",
    "loss",
    "neighbours",
    "regions",
    "roi_bins",
    "warm_up_epochs",
    "feature_noise",
    "feature_limit",
    "unit_length",
    "marked_class",
    "deep_regions",
}
_DEFAULT_OPTIONS = {"recipe": "auto", "seed": 0, "target_accuracy": 0.95}
_RENAMED_BACKBONES = {"vgg16": "vgg16_keras", "dinov2_small": "hf://facebook/dinov2-small"}
# Weights were stored by position, with a network's parts in this order.
_ORDER_OF_PARTS = (
    "tower",
    "pooling",
    "head",
    "classifier",
    "block",
    "stream/kernel",
    "stream/bias",
    "stream/standardiser",
    "stream",
)


def with_names(arrays: Mapping[str, np.ndarray], names: Sequence[str]) -> Mapping[str, np.ndarray]:
    """Names arrays that were stored by position, and returns any others as they are."""
    if set(arrays) != {str(position) for position in range(len(names))}:
        return arrays
    in_stored_order = sorted(names, key=_rank_of_part)
    return {name: arrays[str(position)] for position, name in enumerate(in_stored_order)}


def _rank_of_part(weight_name: str) -> int:
    """Returns where the part that a weight belongs to came among the stored arrays."""
    for rank, part in enumerate(_ORDER_OF_PARTS):
        if weight_name.startswith(part):
            return rank
    return 0


def backbone_name(name: str | None) -> str | None:
    """Returns today's name for the backbone that version 1 called `name`."""
    return _RENAMED_BACKBONES.get(name or "", name)


def asked_flags(options: Json) -> list[str]:
    """Returns the names of a run's options that were not merely the default."""
    return [name for name, value in options.items() if value != _DEFAULT_OPTIONS.get(name)]


def target_setup(todays: Json, options: Json) -> Json:
    """Returns the setup that version 1 would have settled on, from the one that today's code does.

    Version 1 had no tagger, and judged every recipe on the validation split.
    """
    config = todays["config_fields"]
    config = config | starting_config(config, options) | {"may_quantise": False}
    return todays | {"config_fields": config, "tags_photos": False, "fixed_folds": 1}


def starting_config(config: Json, options: Mapping[str, Any]) -> Json:
    """Returns the changes that take today's default config back to that of version 1."""
    changes: Json = {
        "backbone": backbone_name(config["backbone"]),
        "dense_layers": False,
        "ends_on_all_bags": False,
    }
    if "solves_head" in config:
        changes["solves_head"] = False
    if "fill" in config:  # The nested method.
        changes["fill"] = options.get("fill", "masked")
    if "roi_bins" in config:  # MIML.
        changes["roi_bins"] = options.get("roi_bins", 1)
        changes["batch_size"] = options.get("batch_size", 16)
    return changes


def member_spec(design: Json, feature_width: int | None, backbone: Any) -> Json:
    """Returns the JSON of a `MemberSpec`, from a version 1 config and its `Backbone` or None.

    Version 1 called a config a design, and kept both methods' settings in it. `feature_width` is
    the width of the records' vectors, or None for photos.
    """
    method = design["model"]
    of_other_method = _MIML_SETTINGS if method == "nested" else _NESTED_SETTINGS
    settings = {
        name: value for name, value in design.items() if name not in {*of_other_method, "model"}
    }
    settings["backbone"] = backbone_name(design["backbone"])
    if method == "nested":
        follows_paper = design["paper_schedule"] or design["fill"] == "optimization"
        settings["unit_length"] = not (follows_paper or feature_width)
        settings["sub_bag_weight"] = 0.4
        settings["attention_units"] = 64

    if feature_width:
        encoder = {"kind": "vectors", "width": feature_width}
    elif method == "nested":
        encoder = _whole_photo_encoder(design, backbone)
    else:
        encoder = _region_encoder(design, backbone)
    return {"method": method, "design": settings, "encoder": encoder}


def _whole_photo_encoder(design: Json, backbone: Any) -> Json:
    """Returns the plan of a nested model's encoder: its margin for crops, and any middle block."""
    scaled_size = backbone.image_size
    if design["fine_tune"] or design["fill"] != "masked":
        scaled_size += 2 * round(backbone.image_size / 14)

    # A frozen CNN added the features of its last block with a finer map than the final one.
    sides = [shape[0] for shape in backbone.block_shapes]
    finer_blocks = [block for block, side in enumerate(sides) if side > sides[-1]]
    middle_block = None
    if finer_blocks and backbone.embedding == "mean" and not design["fine_tune"]:
        middle_block = finer_blocks[-1]
    return {"kind": "whole_photos", "scaled_size": scaled_size, "middle_block": middle_block}


def _region_encoder(design: Json, backbone: Any) -> Json:
    """Returns the plan of a MIML model's encoder: its grid, the blocks it pools, its windows."""
    sides = [shape[0] for shape in backbone.block_shapes]
    if backbone.embedding == "tokens":
        grid = math.isqrt(sides[-1] - 1)  # The first token is the class token.
        pooled_blocks = [len(sides) - 1]
    else:
        last_block_by_side = {side: block for block, side in enumerate(sides)}
        # The grid was the feature map nearest to a stride of 16.
        grid = min(last_block_by_side, key=lambda side: abs(side - backbone.image_size / 16))
        smallest_side = 0 if design["deep_regions"] else grid
        pooled_blocks = [
            block
            for side, block in last_block_by_side.items()
            if smallest_side <= side <= 2 * grid + 1
        ]
    return {
        "kind": "regions",
        "scaled_size": backbone.image_size,
        "grid": grid,
        "taps": pooled_blocks,
        "bins": design["roi_bins"],
        "windows": None if design["regions"] == "proposals" else _sliding_windows(grid),
    }


def _sliding_windows(grid: int) -> list[list[int]]:
    """Returns squares of side 2, 4, 8 and so on that overlap by half, and last the whole grid."""
    windows = []
    size = 2
    while size < grid:
        starts = sorted({*range(0, grid - size + 1, size // 2), grid - size})
        windows += [[y, x, y + size, x + size] for y in starts for x in starts]
        size *= 2
    return [*windows, [0, 0, grid, grid]]


def model(stored: Json, backbone_named: Callable[[str | None], Any]) -> Json:
    """Returns a model.json with its task, its members' encoders, and a whole calibration."""
    description = stored["data"]
    members = []
    for member in stored["members"]:
        backbone = backbone_named(member["backbone"])
        members.append(
            member | member_spec(member["design"], description["feature_width"], backbone)
        )
    calibration = dict(stored["calibration"])
    calibration.pop("multi_label", None)
    calibration["target_accuracy"] = stored["target_accuracy"]
    calibration["prior"] = stored["class_shares"]
    task = {"classes": description["classes"]}
    return stored | {"task": task, "members": members, "calibration": calibration}


def fold_results(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns cross-validation's arrays, with version 1's "probabilities" named "estimates"."""
    return {name.replace("/probabilities", "/estimates"): array for name, array in arrays.items()}
