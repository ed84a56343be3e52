"""The review page, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect

import nested_mil_tf as mil
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands import samples
from tests.commands.samples import (
    needs_chromium,
    read_rows,
    rows_with_full_paths,
    save_review,
    write_rows,
)
from tf_records.records import Records

HOSTILE = '=1+1 </script><img src=x onerror="document.title=1">, 车'


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.clock.install()
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def written(nested, tmp_path_factory):
    """Returns a page of three cases. At this target accuracy, every case is flagged."""
    folder = tmp_path_factory.mktemp("review")
    rows = [
        row for row in rows_with_full_paths(nested.source) if row["bag_id"] in ("002", "005", "010")
    ]
    for row in rows:
        row["bag_id"] = row["bag_id"].replace("002", HOSTILE)
    source, path = write_rows(folder / "new.csv", rows), folder / "review.html"
    mil.predict(
        source, folder / "out.csv", run=nested.run, page=path, target_accuracy=0.999, spot_share=0
    )
    return path


def test_the_page_is_one_file_and_replaces_only_its_own_kind(nested, written, tmp_path):
    text = written.read_text()
    assert text.count('id="case-') == 3 and "<img src=x" not in text
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(mil.InputError, match="did not write it"):
        mil.predict(nested.source, tmp_path / "p.csv", run=nested.run, page=tmp_path / "mine.html")


@needs_chromium
def test_decisions_by_keyboard_outlive_a_reload_and_go_into_records(
    nested, written, page, tmp_path
):
    page.goto(written.as_uri())
    answers = sorted(
        read_rows(written.with_name("out.csv")), key=lambda row: int(row["review_rank"])
    )
    first, second, _ = (row["bag_id"].removeprefix("'") for row in answers)
    expect(page.locator("#name")).to_have_text(first)
    expect(page.locator("#photos img")).not_to_have_count(0)
    page.keyboard.press("Enter")
    page.on("dialog", lambda dialog: dialog.accept())
    page.keyboard.type("t-hail\n")
    for key in "2u":
        page.clock.run_for(1000)
        page.keyboard.press(key)
    page.clock.run_for(1000)
    page.reload()
    expect(page.locator("#progress")).to_have_text("Case 3 of 3; 2 decided")
    assert page.title() == "Review: new.csv"

    table, records = (
        save_review(page, tmp_path),
        shutil.copytree(nested.records, tmp_path / "records"),
    )
    mil.records(table, tmp_path / "alone")
    mil.records(table, records, append=True)
    # The case with the hostile id is the only one that the records don't have yet.
    grown_count = 61 if HOSTILE in (first, second) else 60
    for folder, count in ((tmp_path / "alone", 2), (records, grown_count)):
        entries = {entry.id: entry for entry in Records(str(folder)).entries}
        assert entries[first].target == (answers[0]["label"],)
        assert entries[second].target == ("-hail",)
        assert len(entries) == count
        assert sum(entries[second].counts.values()) == int(answers[1]["photos_used"])


@needs_chromium
def test_a_spot_check_hides_the_answer_and_joins_the_test_cases(nested, page, tmp_path):
    rows = [row for row in rows_with_full_paths(nested.source) if row["bag_id"] == "005"]
    rows = [row | {"bag_id": "new"} for row in rows]
    source, path = write_rows(tmp_path / "new.csv", rows), tmp_path / "review.html"
    mil.predict(source, tmp_path / "out.csv", saved_model=nested.export, page=path, spot_share=1)
    page.goto(path.as_uri())
    expect(page.locator("#why")).to_contain_text("drawn at random")
    assert page.locator(".answer").text_content() == ""
    assert not page.locator("[aria-pressed=true]").count()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Give an answer first, or choose Don't know.")
    page.get_by_role("button", name="blue").click()
    records = shutil.copytree(nested.records, tmp_path / "records")
    mil.records(save_review(page, tmp_path), records, append=True)
    entry = Records(str(records)).entries[-1]
    assert (entry.id, entry.split, entry.metadata["model_answer"]) == ("new", "test", "blue")
    assert entry.metadata["answered_by"] == RunFolder(str(nested.run)).model_id


@needs_chromium
def test_two_thousand_cases_at_a_phones_width(written, page, tmp_path):
    text = written.read_text()
    card = re.search(r'<script type="application/json" id="case-0">.*?</script>', text)[0]
    more = "".join(card.replace("case-0", f"case-{number}") for number in range(3, 2000))
    listed = "".join(f'{{"id":"x","card":{n},"key":"{n}","rows":[]}},' for n in range(3, 2000))
    text = text.replace(card, card + more).replace('"cases":[', f'"cases":[{listed}')
    (tmp_path / "many.html").write_text(text)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "many.html").as_uri())
    page.click("#confirm")
    expect(page.locator("#progress")).to_have_text("Case 2 of 2000; 1 decided")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#progress").bounding_box()["height"] < 30
    assert page.locator("img").count() < 10


@needs_chromium
@pytest.mark.slow
@pytest.mark.parametrize("is_amount", [True, False])
def test_an_amount_is_typed_and_several_labels_are_ticked(page, tmp_path, is_amount):
    if is_amount:
        source = samples.priced_claims(tmp_path)
        reading = mil.SourceOptions(value_column="price")
        policy = {"tolerance": "0.01"}
    else:
        source = samples.claims(tmp_path, several_labels=True)
        reading = mil.SourceOptions()
        policy = {"target_accuracy": 0.999}
    mil.records(source, tmp_path / "records", reading)
    options = mil.TrainOptions(recipe="quick", **samples.FROZEN, **policy)
    mil.train(tmp_path / "records", tmp_path / "run", options)
    mil.predict(
        source,
        tmp_path / "out.csv",
        run=tmp_path / "run",
        page=tmp_path / "review.html",
        spot_share=0,
    )
    page.goto((tmp_path / "review.html").as_uri())
    name = page.locator("#name").text_content()
    if is_amount:
        page.keyboard.type("1.250\n")
        expect(page.get_by_role("alert")).to_contain_text("may mean two amounts")
        page.get_by_label("Type an amount").fill("1.250,5")
        page.click("#confirm")
    else:
        for label in samples.COLOURS:
            if (button := page.get_by_role("button", name=label, pressed=False)).count():
                button.click()
        page.keyboard.press("Enter")
    mil.records(save_review(page, tmp_path), tmp_path / "records", append=True)
    records = Records(str(tmp_path / "records"))
    entry = records.entries[records.positions[name]]
    assert entry.target == (1250.5 if is_amount else ("blue", "green", "red"))
