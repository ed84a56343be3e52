"""Saying what keeps the test later than training, and where it is not."""

from collections.abc import Iterator, Sequence

from tf_records.records import Entry, Records


def date_warnings(records: Records) -> Iterator[str]:
    if not records.description.dates:
        return
    if undated := sum(not entry.date for entry in records.entries):
        yield f"Cases without a date, which count as the earliest: {undated:,}."
    if unused := len(records.labelled("unused")):
        yield (
            f"Labelled cases that are unused, in neither training nor the test: {unused:,}. Their "
            "groups have both early and late cases, and the test must be later than training and "
            "share no group with it. They can join training as later cases are appended. To use "
            "them all now, and test on cases of any date, leave out --date_column."
        )
    taught = [records.entries[bag] for bag in records.labelled("train", "validation")]
    tested = [records.entries[bag] for bag in records.labelled("test")]
    # A spot check is of a case that came after the model, so it is recent even without a date.
    test_dates = [entry.date or "" for entry in tested if entry.date or not entry.review]
    if not (taught and test_dates):
        return
    latest = max(entry.date or "" for entry in taught)
    if older := sum(date < latest for date in test_dates):
        later = [entry for entry in taught if (entry.date or "") > min(test_dates)]
        yield (
            f"{older:,} of the {len(tested):,} test cases are older than the latest training case "
            f"({latest}), so the test may flatter the model if cases change with time. "
            f"{_why_later(records, later)}"
        )
    elif tied := test_dates.count(latest):
        yield (
            f"{tied:,} of the {len(tested):,} test cases are no later than the latest training "
            f"cases ({latest or 'no date'}), since the dates are too coarse to cut between. So "
            "the test may flatter the model, if cases change with time."
        )


def _why_later(records: Records, later: Sequence[Entry]) -> str:
    if records.description.source_names_test:
        return "The source names the test cases. Remove its split column to test on the latest."
    if all(entry.review for entry in later):
        return "Reviewed cases that can't be tested on are trained on, whatever their dates."
    return "A case is trained on if it was before, was reviewed, or is a class's first."
