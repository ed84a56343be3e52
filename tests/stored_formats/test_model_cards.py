"""An export of any version describes its model as its run does."""

import json

import pytest

from nested_mil_tf.inference.model_card import read_card
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from tests.stored_formats.examples import EXPORTED, STORED


@pytest.mark.parametrize("name", EXPORTED)
def test_a_stored_export_has_the_card_of_its_run(name):
    (path,) = (STORED / name / "saved_model").rglob("nested_mil.json")
    stored = json.loads(path.read_text())
    card = read_card(stored, stored["format_version"], str(path))
    of_run = load_model(RunFolder(str(STORED / name / "run"))).card

    def essentials(card):
        targets = [(t.name, t.task, t.classes, t.amount_name) for t in card.targets]
        facts = ("input", "sub_bags", "columns", "takes_proposals", "tags_photos", "copy_threshold")
        return targets, [getattr(card, fact) for fact in facts]

    assert essentials(card) == essentials(of_run)
