"""The review policy: which answers need a person.

    options --> ReviewPolicy --one a target--> TargetPolicy --fitted--> LabelRule or IntervalRule

`review_policy` has what the user asks for. `label_fitting` and `interval_fitting` fit that on a
calibration set. A model stores the resulting rule, which gives the answer, the flag and a priority.
"""
