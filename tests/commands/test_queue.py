"""The memory as the record of every case: its queue, its history, and its way into the records."""

import io
import json
import re
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from PIL import Image
from playwright.sync_api import expect

import nested_mil_tf as mil
from nested_mil_tf.review.memory import queue
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.serving import review_app
from tests.commands import samples, team
from tests.commands.samples import needs_chromium, read_rows, write_rows
from tests.tf_records.photos.test_metadata import SECRET, with_metadata
from tf_records.records import Records


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model of two targets with too few cases for a promise, so that it flags every case."""
    folder = tmp_path_factory.mktemp("trained")
    mil.records(team.claims(folder, range(30)), folder / "records", team.READING)
    mil.train(folder / "records", folder / "run", team.TRAINING)
    mil.export(folder / "run", folder / "light", format="lite")
    return folder


@pytest.fixture
def week(trained, tmp_path):
    """A copy of the records, an empty memory, and functions that answer cases and append."""
    records = shutil.copytree(trained / "records", tmp_path / "records")
    memory = tmp_path / "seen"

    def predict(source, spot_share=0, **options):
        if isinstance(source, range | list):
            source = team.claims(tmp_path / "new", source)
        options = options or {"run": trained / "run"}
        mil.predict(source, tmp_path / "out.csv", memory=memory, spot_share=spot_share, **options)
        return read_rows(tmp_path / "out.csv")

    def append():
        mil.records(memory, records, append=True)
        return {entry.id: entry for entry in Records(str(records)).entries}

    def history(*ids):
        mil.history(memory, tmp_path / "history.csv", ids)
        return read_rows(tmp_path / "history.csv")

    return SimpleNamespace(**locals())


def test_cases_come_by_rank_and_to_one_reviewer_each(week):
    rows = week.predict(range(100, 112))
    by_rank = [row["bag_id"] for row in sorted(rows, key=lambda row: int(row["review_rank"]))]
    with team.reviewers(week.memory, *"abcde") as everyone:
        assert [reviewer.next()["id"] for reviewer in everyone] == by_rank[:5]
        with ThreadPoolExecutor(5) as threads:
            decided = list(threads.map(lambda one: one.decide_all("dent", "5"), everyone))
    assert sorted(case for cases in decided for case in cases) == sorted(by_rank)


def test_an_abandoned_case_comes_back_and_no_decision_is_overruled_unseen(week, monkeypatch):
    week.predict([100])
    with team.reviewers(week.memory, "Ann", "Bo") as (ann, bo):
        anns = ann.next()
        assert bo.next() is None
        later = time.time() + queue.HOLD_SECONDS + 1
        monkeypatch.setattr(queue, "time", SimpleNamespace(time=lambda: later))
        bos = bo.next()
        assert bo.decide(bos, "dent", "").is_success
        assert bo.decide(bos, "dent", "").is_success  # Its reply was lost.
        refused = ann.decide(anns, "crack", "")
        assert (refused.status_code, refused.json()["detail"][:2]) == (409, "Bo")
    assert [row["reviewer"] for row in week.history()] == ["", "Bo"]


def test_a_case_that_is_answered_again_is_queued_once_and_keeps_its_history(week, trained):
    week.predict([100, 101])
    week.predict([100, 101])
    assert len(week.history()) == 2
    week.predict(team.claims(week.tmp_path / "new", [100], garage="another"))
    with team.reviewers(week.memory, "=Ann()") as (ann,):
        decided = ann.decide_all("dent", "12.500", note="=1+1")
        assert decided["claim100x"]["card"]["columns"][0]["text"] == "another"
        week.predict([101], run=trained / "run", tolerance="cost:900")
        assert (len(decided), ann.next()) == (2, None)
    *answers, decision = week.history("claim100x")
    assert [row["event"] for row in answers] == ["answer"] * 2
    assert {row["model_id"] for row in week.history()} == {RunFolder(str(trained / "run")).model_id}
    assert [decision[name] for name in ("reviewer", "note")] == ["'=Ann()", "'=1+1"]
    assert week.append()["claim100x"].targets == (("dent",), 12.5)


def test_records_follow_the_latest_decision_and_know_who_made_it(week):
    week.predict([100])
    steps = [
        (("dent", "5"), "answered", (("dent",), 5)),
        (("crack", ""), "answered", (("crack",), None)),
        (("crack", "7"), "suspected_fraud", (None, None)),
        (("scratch", "7"), "answered", (("scratch",), 7)),
        (("", ""), "withdrawn", (None, None)),
        (("dent", "5"), "answered", (("dent",), 5)),
    ]
    with team.reviewers(week.memory, "Ann") as (ann,):
        case = ann.next()
        for answers, verdict, targets in steps:
            case = ann.decide(case, *answers, verdict=verdict).json()["case"]
            entry = week.append()["claim100x"]
            assert (entry.targets, entry.metadata["decided_by"]) == (targets, "Ann")

    correction = write_rows(week.tmp_path / "fix.csv", [{"bag_id": "claim100x", "damage": "crack"}])
    mil.records(correction, week.records, append=True)
    revision_count = len(Records(str(week.records)).revisions)
    entry = week.append()["claim100x"]
    assert (entry.targets[0], entry.metadata.get("decided_by")) == (("crack",), None)
    assert len(Records(str(week.records)).revisions) == revision_count


def test_large_photos_reach_the_reviewer_and_the_records_as_their_own_files_would(week):
    rows = team.claim(week.tmp_path / "new", 100)
    rows[0]["path"].write_bytes(with_metadata("JPEG", side=2400))
    source = write_rows(week.tmp_path / "large.csv", rows)
    week.predict(source)
    assert SECRET.encode() not in (week.memory / "memory.sqlite").read_bytes()
    with team.reviewers(week.memory, "Ann") as (ann,):
        number = ann.decide_all("dent", "1100.25")["claim100x"]["number"]
        photo = ann.client.get(f"/api/cases/{number}/photos/0").content
    assert Image.open(io.BytesIO(photo)).size == (1200, 1200)
    hashes = week.append()["claim100x"].photo_hashes
    mil.records(source, week.records, append=True)
    assert week.append()["claim100x"].photo_hashes == hashes


def test_an_id_that_the_records_give_to_another_case_holds_up_no_other_decision(week, caplog):
    rows = team.claim(week.tmp_path / "new", 100, bag_id="claim001x") + team.claim(
        week.tmp_path, 101
    )
    week.predict(write_rows(week.tmp_path / "new.csv", rows))
    with team.reviewers(week.memory, "Ann") as (ann,):
        ann.decide_all("dent", "5")
    entries = week.append()
    assert (entries["claim001x"].targets[0], entries["claim101x"].targets[0]) == (
        ("crack",),
        ("dent",),
    )
    assert "wholly other photos under their ids: 'claim001x'" in caplog.text


def test_two_cases_with_one_id_are_both_reviewed_and_the_append_says_which_it_takes(week, caplog):
    for number in (100, 101):
        week.predict(team.claims(week.tmp_path / "new", [number], bag_id="twice"))
    with team.reviewers(week.memory, "Ann") as (ann,):
        for damage in ("dent", "crack"):
            ann.decide(ann.next(), damage, "5")
    assert week.append()["twice"].targets[0] == ("crack",)
    assert "only the latest decision is taken: 'twice'" in caplog.text


def test_a_full_disk_loses_no_part_of_what_was_stored(week, monkeypatch):
    week.predict([100])
    connect = sqlite3.connect

    def connect_to_full_disk(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # No page can be added.
        return connection

    with monkeypatch.context() as patch, pytest.raises(mil.InputError, match="full"):
        patch.setattr(sqlite3, "connect", connect_to_full_disk)
        week.predict(range(101, 110))
    assert [row["bag_id"] for row in week.history()] == ["claim100x"]
    week.predict(range(101, 110))
    with team.reviewers(week.memory, "Ann") as (ann,):
        assert len(ann.decide_all("dent", "5")) == 10


def test_the_browser_gets_no_path_and_nothing_of_a_spot_checks_answer(week):
    (row,) = week.predict([100], spot_share=1)
    with team.reviewers(week.memory, "Ann") as (ann,):
        case = ann.next()
        listed = ann.client.get("/api/cases").json()
        flagged = ann.client.get("/api/cases", params={"reason": "low_confidence"}).json()
        page = ann.client.get("/").text
    sent = json.dumps([case["card"], listed["cases"]])
    for secret in (row["damage.label"], row["cost.value"], "low_confidence", str(week.tmp_path)):
        assert secret not in re.sub(r"base64,[^\"]*", "", sent)
    assert (listed["count"], flagged["count"]) == (1, 0)
    assert "claim100x" not in page


def test_the_guards_of_serve(week, monkeypatch):
    week.predict([100])
    with team.reviewers(week.memory, "Ann", token="sesame") as (ann,):
        assert ann.client.get("/").is_success
        for route in ("cases", "weeks", "cases/1/photos/0"):
            assert ann.client.get(f"/api/{route}").status_code == 401
        assert ann.post("next").status_code == 401
        ann.client.headers["Authorization"] = "Bearer sesame"
        case = ann.next()
        assert ann.client.get("/", headers={"Host": "other.example"}).status_code == 400
        assert ann.client.get("/", headers={"Origin": "http://other.example"}).status_code == 403
        assert ann.decide(case, "dent", "5", note="x" * 200_000).status_code == 413
        for answers in (["dent"], ["dent|crack", "5"], ["dent", "nan"], ["(none)", ""]):
            assert ann.decide(case, *answers).status_code == 422
        assert ann.decide(case | {"number": 99}, "dent", "5").status_code == 404
        (week.memory / "memory.sqlite").write_bytes(b"damaged" * 100)
        failed = ann.post("next")
        assert (failed.status_code, "seen" in failed.text) == (503, False)
    monkeypatch.setattr(review_app, "open_port", lambda _: pytest.fail("It would have listened."))
    with pytest.raises(mil.InputError, match="needs a token"):
        review_app.run_review(team.ReviewOptions(memory=str(week.memory), host="0.0.0.0"))


def test_the_list_and_the_leads_figures(week):
    rows = week.predict(range(100, 104))
    with team.reviewers(week.memory, "Ann") as (ann,):
        label_of = {row["bag_id"]: row["damage.label"] for row in rows}
        agreed = ann.next()
        ann.decide(agreed, label_of[agreed["id"]], "")
        ann.decide(ann.next(), "hail", "", note="Large stones")
        ann.decide(ann.next(), "", "", verdict="cant_judge")

        def count(**filters):
            return ann.client.get("/api/cases", params=filters).json()["count"]

        listed = ("open", "decided", "all", "overruled", "cant_judge", "suspected_fraud")
        assert [count(listed=name) for name in listed] == [1, 3, 4, 1, 1, 0]
        searches = ("STONES", "hail", "ann", "claim10", "%")
        assert [count(listed="all", search=text) for text in searches] == [1, 1, 3, 4, 0]
        (figures,) = ann.client.get("/api/weeks").json()["weeks"]
    names = ("cases", "flagged", "open", "decided", "compared", "overruled", "cant_judge")
    assert [figures[name] for name in names] == [4, 4, 1, 3, 2, 1, 1]
    assert figures["reasons"][0] == ["low_confidence", 4]


@pytest.mark.parametrize("is_right", [True, False])
def test_the_leads_alarm_is_that_of_evaluate(nested, tmp_path, is_right):
    rows = samples.rows_with_full_paths(nested.source)
    truth = {f"new{row['bag_id']}": row.pop("label") for row in rows}
    new = [row | {"bag_id": f"new{row['bag_id']}", "split": ""} for row in rows]
    model = mil.load(nested.export, spot_share=1, memory=tmp_path / "seen")
    model.predict(write_rows(tmp_path / "new.csv", new))
    with team.reviewers(tmp_path / "seen", "Ann") as (ann,):
        while case := ann.next():
            ann.decide(case, truth[case["id"]] if is_right else "hail")
        (promise,) = ann.client.get("/api/weeks").json()["promises"]
    assert (promise["alarm"] is None, promise["right"] > 0.9) == (is_right, is_right)

    records = shutil.copytree(nested.records, tmp_path / "records")
    mil.records(tmp_path / "seen", records, append=True)
    metrics = mil.evaluate(nested.run, records=records, out=tmp_path / "report")
    assert promise["model_id"] == metrics["model_id"]
    for name in ("bags", "right", "promised", "alarm"):
        assert promise[name] == metrics["promise_in_use"][name]


def test_an_export_finds_the_records_photos_once_the_memory_has_them(week, trained, caplog):
    def origin_of_a_copy(number):
        copy = team.claims(week.tmp_path / "copies", [number], bag_id=f"copy{number}")
        return week.predict(copy, saved_model=trained / "light")[0]["reused_from"]

    assert origin_of_a_copy(3) == ""
    assert "The memory lacks the photos" in caplog.text
    caplog.clear()
    mil.records(trained / "claims.csv", week.tmp_path / "again", team.READING, memory=week.memory)
    assert origin_of_a_copy(4) == "claim004x"
    assert "The memory lacks the photos" not in caplog.text


def test_cases_to_label_and_cases_of_vectors_are_recorded_too(week, trained, vectors):
    week.predict(range(100, 110), run=trained / "run", label_next=3)
    with team.reviewers(week.memory, "Ann") as (ann,):
        assert len(ann.decide_all("dent", "5")) == 3
    rows = week.predict(vectors.source, spot_share=1, run=vectors.run)
    with team.reviewers(week.memory, "Ann") as (ann,):
        assert len(ann.decide_all("1")) == len(rows)


def test_dates_groups_and_cells_that_make_no_sense_come_through_the_queue(tmp_path, caplog):
    def rows(number, **cells):
        usual = {
            "age": number % 9 + 0.5,
            "filed": f"2026-01-{number % 28 + 1:02d}",
            "group": number,
        }
        return team.claim(tmp_path, number, **usual | cells)

    reading = mil.SourceOptions(label_column="damage", input_columns=("age",), date_column="filed")
    known = write_rows(tmp_path / "known.csv", [row for n in range(28) for row in rows(n)])
    mil.records(known, tmp_path / "records", reading)
    mil.train(tmp_path / "records", tmp_path / "run", team.TRAINING)
    model = mil.load(tmp_path / "run", memory=tmp_path / "seen", spot_share=0)
    weeks = [
        rows(100, filed="2026-03-04", group="=family"),
        rows(101, age="unknown to us", filed=""),
        rows(102, age="1,200", sub_bag=""),
        rows(103, age="", filed="March"),
    ]
    for number, new in enumerate(weeks):
        model.predict(write_rows(tmp_path / f"{number}.csv", new))
    with team.reviewers(tmp_path / "seen", "Ann") as (ann,):
        assert len(ann.decide_all("DENT")) == 4
    mil.records(tmp_path / "seen", tmp_path / "records", append=True)
    entries = Records(str(tmp_path / "records")).entries[-4:]
    assert [entry.targets for entry in entries] == [(("dent",),)] * 4
    assert (entries[0].date, entries[0].group) == ("2026-03-04", "=family")
    assert "Case 'claim103x' is stored without its 'filed'" in caplog.text


def sign_in(browser, server, name):
    page = browser.new_context().new_page()
    page.goto(str(server.client.base_url))
    page.fill("#reviewer-name", name)
    page.keyboard.press("Enter")
    page.fill("#token", samples.TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#case")).to_be_visible()
    return page


def answer(page, damage, cost):
    page.get_by_role("button", name=damage).click()
    page.locator(".target input").nth(1).fill(cost)
    page.click("#confirm")


@needs_chromium
def test_a_request_goes_through_two_reviewers_into_the_next_model(browser, week, trained):
    flags = {"saved_model": trained / "light", "memory": week.memory, "spot_share": 0}
    with samples.serving(**flags) as server:
        for number in (100, 101):
            rows = team.claim(week.tmp_path / "new", number, side=600)
            photos = {row["sub_bag"]: row["path"].read_bytes() for row in rows}
            fields = {"bag_id": f"<i>{number}</i>", "garage": "Ace"}
            server.client.post("/predict", files=photos, data=fields).raise_for_status()

    with samples.serving("review", memory=week.memory) as server:
        ann = sign_in(browser, server, "Ann")
        bo = sign_in(browser, server, "<b>Bo</b>")
        anns, bos = (page.locator("#name").text_content() for page in (ann, bo))
        assert {anns, bos} == {"<i>100</i>", "<i>101</i>"}

        ann.get_by_label("Open photo 1").click()
        ann.wait_for_function("() => document.querySelector('#viewed img').naturalWidth > 400")
        fitting_width = ann.locator("#viewed img").bounding_box()["width"]
        ann.keyboard.press("+")
        assert ann.locator("#viewed img").bounding_box()["width"] == pytest.approx(
            2 * fitting_width, abs=2
        )
        ann.keyboard.press("Escape")
        answer(ann, "dent", "1.250,50")
        expect(ann.locator("#nothing")).to_contain_text("No case is free: 1 open")

        bo.get_by_role("button", name="Suspected fraud").click()
        bo.fill("#note", "<script>stock photo</script>")
        bo.context.set_offline(True)
        bo.click("#confirm")
        expect(bo.locator("#failure")).to_contain_text("can't be reached")
        bo.context.set_offline(False)
        bo.click("#confirm")
        expect(bo.locator("#nothing")).to_be_visible()

        bo.click("#to-list")
        bo.select_option("[name=listed]", "decided")
        expect(bo.locator("#listed")).to_contain_text("<b>Bo</b><script>stock photo</script>")
        bo.get_by_role("button", name=anns).click()
        expect(bo.locator("#whose")).to_have_text("by Ann")
        answer(bo, "crack", "1300")
        expect(bo.locator("#nothing")).to_be_visible()
        ann.click("#to-weeks")
        expect(ann.locator("#by-week")).to_contain_text("suspected fraud 1")

    reviewers = [row["reviewer"] for row in week.history(anns)]
    assert reviewers == ["", "Ann", "<b>Bo</b>"]
    entries = week.append()
    assert (entries[anns].targets, entries[bos].targets) == ((("crack",), 1300), (None, None))
    mil.train(week.records, week.tmp_path / "run2", team.TRAINING)
    learnt = json.loads((week.tmp_path / "run2" / "seen_cases.json").read_text())
    assert (anns in learnt, bos in learnt) == (True, False)


@needs_chromium
def test_a_page_without_a_server_loads_pictures_from_beside_it(browser, week, trained, monkeypatch):
    monkeypatch.setattr("nested_mil_tf.reports.review_page.page._MOST_EMBEDDED_BYTES", -1)
    path = week.tmp_path / "week #1.html"
    for number in (101, 100):
        source = team.claims(week.tmp_path / "new", [number], side=600)
        mil.predict(source, week.tmp_path / "out.csv", run=trained / "run", page=path, spot_share=0)
    assert len(list(week.tmp_path.glob("week #1.pictures/*"))) == 4
    page = browser.new_page(viewport={"width": 375, "height": 667})
    page.goto(path.as_uri())
    page.wait_for_function("() => document.querySelector('#photos img').naturalWidth == 400")
    expect(page.locator("#photos img").first).to_be_in_viewport()
    expect(page.locator("#confirm")).to_be_in_viewport()
    page.get_by_label("Open photo 1").click()
    page.wait_for_function("() => document.querySelector('#viewed img').naturalWidth > 400")
    page.click("#close-viewer")

    page.get_by_role("button", name="Suspected fraud").click()
    page.fill("#note", "=seen before")
    answer(page, "dent", "5")
    mil.records(samples.save_review(page, week.tmp_path), week.records, append=True)
    entry = Records(str(week.records)).entries[-1]
    assert (entry.targets, entry.metadata["review_note"]) == ((None, None), "=seen before")
