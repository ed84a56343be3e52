"""All that a caller must know of a model. An export stores it beside its graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.storage.migrations.models import current_card
from tf_records import storage
from tf_records.bag import ONLY_SUB_BAG
from tf_records.schema import Schema, TargetSpec


@dataclass(frozen=True, kw_only=True)
class ModelCard(Schema):
    """The schema of the cases that a model answers, and what the model can do with them."""

    takes_proposals: bool = False
    """Whether each photo must come with the user's candidate regions."""
    tags_photos: bool = False
    """Whether it gives a view to a photo that has none."""
    tagging_accuracy: float | None = None
    """The share of held-out photos that it gave the right view."""
    copy_threshold: float | None = None
    """The similarity from which a photo is another's copy. None if it gives no fingerprints."""
    review_share: float | None = None
    """The share of all cases that was to be flagged, if one was asked for."""
    promises: Mapping[str, float | None] = field(default_factory=dict)
    """By target's name, the share of unflagged answers that should be right."""
    unmarked_classes: Mapping[str, str | None] = field(default_factory=dict)
    """By target's name: of two classes, the one that is the other's absence, and shows nowhere."""
    model_id: str = ""
    """The same for a run and its exports. Empty in an export that was made without one."""
    records_fingerprint: str = ""
    """That of the records that it was trained on. Empty in an export that was made without it."""

    @property
    def reads_sub_bags(self) -> bool:
        """Whether views matter. A model trained without them takes photos under any name."""
        return self.sub_bags != (ONLY_SUB_BAG,)

    @property
    def gives_fingerprints(self) -> bool:
        """Whether its answers hold each photo's fingerprint, to search for reuse with."""
        return self.copy_threshold is not None


def target_prefix(target: TargetSpec) -> str:
    """Returns what a target's outputs and columns begin with: "price.", or "" for an only one."""
    return f"{target.name}." if target.name else ""


def without_prefix(named: Mapping[str, Any], target: TargetSpec) -> dict[str, Any]:
    """Returns all of `named`, and also this target's entries under names without its prefix.

    For the target `price`, "price.low" is there as "low" too. So a task can read its own outputs
    and those of the whole case without knowing its target's name.
    """
    prefix = target_prefix(target)
    of_target = {
        name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)
    }
    return {**named, **of_target}


def read_card(stored: Mapping[str, Any], format_version: int, path: str) -> ModelCard:
    """Returns the card that an export of that version stored in the file at `path`."""
    storage.check_format_version(path, format_version, FORMAT_VERSION)
    return storage.from_json(current_card(dict(stored), format_version), ModelCard, path)
