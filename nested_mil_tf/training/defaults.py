"""Each recipe's design before any search, from the records and the user's options."""

from dataclasses import fields

from nested_mil_tf.backbones.catalogue import KNOWS_NAMES, spec_for
from nested_mil_tf.config import ModelConfig, Precision
from nested_mil_tf.encoders.inputs import INPUTS
from nested_mil_tf.methods import CONFIGS, method_named
from nested_mil_tf.methods.base import Assignment, Settings
from nested_mil_tf.methods.named_classes import needs_names
from nested_mil_tf.options import CONFIG_FLAGS, TrainOptions
from nested_mil_tf.tasks import TASKS
from nested_mil_tf.train_loop.machine import has_quick_int8
from tf_records.errors import InputError
from tf_records.records import Records

# Enough photos to win back the time of converting the backbone, and of scoring some in float32.
_PHOTOS_FOR_INT8 = {"float32": 10_000, "bfloat16": 45_000}


def assignment_for(records: Records, options: TrainOptions) -> Assignment:
    data = records.description
    return Assignment(
        records, TASKS[data.task].of(records), INPUTS[data.input](data), options.given()
    )


def starting_config(assignment: Assignment, precision: Precision) -> ModelConfig:
    given, records = assignment.given, assignment.records
    data = records.description
    name, paper = (
        given.get("model", "nested" if needs_names(records) else data.method),
        given["recipe"] == "paper",
    )
    method = method_named(name)
    settled: Settings = {"paper_schedule": paper}
    if assignment.input.needs_backbone:
        usual = KNOWS_NAMES if data.class_descriptions else "resnet18"
        backbone = spec_for(given.get("backbone", "vgg16" if paper else usual))
        settled |= {"backbone": backbone.name, "precision": precision}
        settled["image_size"] = method.image_size(backbone, paper)
        settled["may_quantise"] = "precision" not in given and _int8_pays(records, precision)
        if paper or not backbone.pretrained:
            settled["fine_tune"] = True
    settled |= _config_flags(assignment, name)
    settings = method.defaults(assignment, settled) | settled
    slots = list(settings["slots"])
    settings["slots"] = slots * len(data.sub_bags) if len(slots) == 1 else slots
    has_captions = any(entry.has_captions for entry in assignment.training_entries)
    if has_captions and given.get("towers") != "individual":
        settings.setdefault("privileged", "captions")
    return CONFIGS[name](**settings)


def _int8_pays(records: Records, precision: Precision) -> bool:
    return records.row_count >= _PHOTOS_FOR_INT8[precision] and has_quick_int8()


def _config_flags(assignment: Assignment, method: str) -> Settings:
    flags = {name: value for name, value in assignment.given.items() if name in CONFIG_FLAGS}
    settings = {setting.name for setting in fields(CONFIGS[method])}
    for name, value in flags.items():
        if name not in settings:
            raise InputError(
                f"--{name} does not apply to the {method} model. Remove it, or choose another "
                "with --model."
            )
        for_photos = CONFIG_FLAGS[name].metadata.get("needs") == "backbone"
        if value and for_photos and not assignment.input.needs_backbone:
            raise InputError(
                f"--{name} is for photos, and these records hold {assignment.input.described()}. "
                "Remove it."
            )
    return flags
