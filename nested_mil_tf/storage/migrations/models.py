"""A run's model.json, and an export's description of its model, of versions 1 to 3."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nested_mil_tf.storage.migrations import version_1
from nested_mil_tf.storage.migrations.calibrations import current_calibration
from tf_records.migrations.descriptions import schema_json

Json = dict[str, Any]


def current_model(stored: Json, load_backbone: Callable[[str | None], Any]) -> Json:
    """Returns a target's model.json in today's form.

    `load_backbone` opens a member's backbone by its file's name, which version 1 needs.
    """
    version = stored.get("format_version", 1)
    if version >= 4:
        return stored
    description = stored["data"]
    schema = schema_json(description)
    # The first target's model also listed the others.
    schema["targets"] = schema["targets"][:1]
    if version == 1:
        stored = version_1.model(stored, load_backbone)

    current = {
        "schema": schema,
        "trained_on": description,
        "task": stored["task"],
        "members": [_with_spec(member) for member in stored["members"]],
        "calibration": current_calibration(stored["calibration"]),
        "familiar_configurations": stored["familiar_configurations"],
        "stack": stored.get("stack"),
        "screening": stored.get("screening", {}).get("variables"),
        "copy_threshold": stored.get("copy_bar"),
        # Until version 3, the models of columns kept cases' rows and their rare words.
        "holds_training_rows": version < 3 and "stack" in stored,
        # Review pages named no model.
        "claims_unnamed_spot_checks": True,
    }
    if tagger := stored.get("tagger"):
        current["tagger"] = _with_spec(tagger)
        if tagger.get("calibration"):
            current["untagged_calibration"] = current_calibration(tagger["calibration"])
    return current


def current_card(stored: Json, version: int) -> Json:
    """Returns the JSON of a `ModelCard`, from what an export of that version says of its model."""
    if version >= 4:
        return stored
    # Until version 3 there was one target, whose fields stood among the others.
    old_targets = stored.get("targets", [stored])
    targets = []
    for target in old_targets:
        description = stored | target | {"target_name": target.get("name", "")}
        schema = schema_json(description)
        targets += schema["targets"]
    # `schema` is the last target's. Apart from "targets", it is the same for all.
    date_column = stored.get("date_column")
    return {
        **stored,
        **schema,
        "method": "nested",  # It was not stored, and no answer depends on it.
        "targets": targets,
        "dates": {"name": date_column, "kind": "date"} if date_column else None,
        "copy_threshold": stored.get("copy_bar"),
        "promises": _by_target(old_targets, "promised"),
        "unmarked_classes": _by_target(old_targets, "unmarked_class"),
    }


def current_screening(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays of a model's checks for review under today's names."""
    renamed = {}
    for name, array in arrays.items():
        name = name.replace("familiarity/", "out_of_distribution/").replace("/bars", "/thresholds")
        renamed[name] = array
    return renamed


def _by_target(targets: list[Json], field: str) -> Json:
    """Returns each target's value of the field, by the target's name."""
    return {target.get("name", ""): target.get(field) for target in targets}


def _with_spec(member: Json) -> Json:
    """Returns a member or a tagger with the fields of its `MemberSpec` gathered under "spec"."""
    return member | {"spec": {name: member[name] for name in ("method", "design", "encoder")}}
