"""The migration: what version 1 stored, as version 2 would have stored it.

Version 1 left some of a model to the code of its day. Those rules are written out here, and must
never follow a change elsewhere. Files are converted as they are read, so a read-only folder opens.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tf_records.migrations import version_1 as records

Json = dict[str, Any]

_OWN_SETTINGS = {
    "nested": {
        *("balance_classes", "fill", "whole_rounds", "towers", "pooling", "pool_over"),
        *("head_width", "mirror", "hide_rate"),
    },
    "miml": {
        *("layer_pairs", "filters", "pool_filters", "loss", "neighbours", "regions", "roi_bins"),
        *("warm_up_epochs", "feature_noise", "feature_limit", "unit_length", "marked_class"),
        "deep_regions",
    },
}
_DEFAULT_OPTIONS = {"recipe": "auto", "seed": 0, "target_accuracy": 0.95}
_ORDER_OF_WEIGHTS = (
    *("tower", "pooling", "head", "classifier", "block", "stream/kernel", "stream/bias"),
    *("stream/standardiser", "stream"),
)


def with_names(arrays: Mapping[str, np.ndarray], names: Sequence[str]) -> Mapping[str, np.ndarray]:
    """Names arrays that were stored by position, and returns any others as they are."""
    if set(arrays) != {str(position) for position in range(len(names))}:
        return arrays

    def rank(name: str) -> int:
        return next((at for at, part in enumerate(_ORDER_OF_WEIGHTS) if name.startswith(part)), 0)

    return {name: arrays[str(at)] for at, name in enumerate(sorted(names, key=rank))}


def weight_names(listed: int | list[str]) -> list[str]:
    """Of a backbone's block, for which version 1 gave only a count."""
    return listed if isinstance(listed, list) else [str(at) for at in range(listed)]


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


def backbone_name(name: str | None) -> str | None:
    return {"vgg16": "vgg16_keras", "dinov2_small": "hf://facebook/dinov2-small"}.get(
        name or "", name
    )


def starting_config(config: Json, given: Mapping[str, Any]) -> Json:
    """The changes to today's design for a run that goes on, where its defaults were others."""
    changes: Json = {"backbone": backbone_name(config["backbone"])}
    changes |= {"dense_layers": False, "ends_on_all_bags": False}
    changes |= {"solves_head": False} if "solves_head" in config else {}
    before = {"fill": "masked", "roi_bins": 1} | (
        {"batch_size": 16} if "roi_bins" in config else {}
    )
    return changes | {name: given.get(name, own) for name, own in before.items() if name in config}


def blueprint(config: Json, feature_width: int | None, backbone: Any) -> Json:
    """From the one flat design that served both methods, and its `Backbone` or None."""
    method = config["model"]
    foreign = _OWN_SETTINGS["miml" if method == "nested" else "nested"] | {"model"}
    settings = {name: value for name, value in config.items() if name not in foreign}
    settings["backbone"] = backbone_name(config["backbone"])
    if method == "nested":
        affine = config["paper_schedule"] or config["fill"] == "optimization"
        settings |= {"unit_length": not (affine or feature_width)}
        settings |= {"sub_bag_weight": 0.4, "attention_units": 64}
    if feature_width:
        encoder = {"kind": "vectors", "width": feature_width}
    else:
        encoder = (_whole_photos if method == "nested" else _regions)(config, backbone)
    return {"method": method, "design": settings, "encoder": encoder}


def _whole_photos(config: Json, backbone: Any) -> Json:
    size, sides = backbone.image_size, [shape[0] for shape in backbone.block_shapes]
    cropped = config["fine_tune"] or config["fill"] != "masked"
    finer = [at for at, side in enumerate(sides) if side > sides[-1]]
    has_middle = finer and backbone.embedding == "mean" and not config["fine_tune"]
    return {
        "kind": "whole_photos",
        "scaled_size": size + 2 * round(size / 14) if cropped else size,
        "middle_block": finer[-1] if has_middle else None,
    }


def _regions(config: Json, backbone: Any) -> Json:
    sides = [shape[0] for shape in backbone.block_shapes]
    if backbone.embedding == "tokens":
        grid, taps = math.isqrt(sides[-1] - 1), [len(sides) - 1]
    else:
        last_of_side = {side: at for at, side in enumerate(sides)}
        grid = min(last_of_side, key=lambda side: abs(side - backbone.image_size / 16))
        least = 0 if config["deep_regions"] else grid
        taps = [at for side, at in last_of_side.items() if least <= side <= 2 * grid + 1]
    windows, size = [], 2
    while size < grid:
        starts = sorted({*range(0, grid - size + 1, size // 2), grid - size})
        windows += [[y, x, y + size, x + size] for y in starts for x in starts]
        size *= 2
    return {
        "kind": "regions",
        "scaled_size": backbone.image_size,
        "grid": grid,
        "taps": taps,
        "bins": config["roi_bins"],
        "windows": None if config["regions"] == "proposals" else [*windows, [0, 0, grid, grid]],
    }


def model(stored: Json, backbone_named: Callable[[str | None], Any]) -> Json:
    data = records.description(stored["data"])
    members = [
        member
        | blueprint(member["design"], data["feature_width"], backbone_named(member["backbone"]))
        for member in stored["members"]
    ]
    calibration = {k: v for k, v in stored["calibration"].items() if k != "multi_label"}
    calibration |= {"target_accuracy": stored["target_accuracy"], "prior": stored["class_shares"]}
    task = {"classes": data["classes"]}
    return stored | {"data": data, "task": task, "members": members, "calibration": calibration}


def fold_results(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.replace("/probabilities", "/estimates"): array for name, array in arrays.items()}


def interface(stored: Json) -> Json:
    """Of an export, whose graph needs no change."""
    return records.description(stored)
