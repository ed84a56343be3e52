from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.prediction.evidence import Evidence
from nested_mil_tf.reports.review_page.cards import _regions
from tf_records.schema import Column, TargetSpec

CORNERS = (0.1, 0.1, 0.5, 0.5)


def test_a_region_is_named_for_its_target_and_any_class():
    """An amount's evidence has the label "value", which may also be the name of a class."""
    range_spec = TargetSpec("range", "one_label", ("premium", "standard", "value"))
    price_spec = TargetSpec("price", "amount", amount=Column("price", "number"))
    evidence = [
        Evidence("value", "region", "all", 0, corners=CORNERS, target=name)
        for name in ("range", "price")
    ]
    regions = _regions(evidence, {}, ModelCard(targets=(range_spec, price_spec)))
    assert regions == [("range: value", CORNERS), ("price", CORNERS)]
