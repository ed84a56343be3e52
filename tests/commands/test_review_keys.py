"""The review page's keys, in Chromium: what is saved is what the screen showed on confirming."""

import csv
import random
import shutil

import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.commands.samples import STORED, needs_chromium, read_rows, write_rows
from tests.tf_records.builders import noise_photo
from tf_records.records import Records

pytestmark = needs_chromium
COLOURS = ["blue", "green", "red"]
CASES = 6
DONT_KNOW = ""


def write_page(folder, example, source, spot_share=0.0):
    """Writes a review page of cases that share one photo, so that each but the first is flagged."""
    row = read_rows(STORED / source / "cases.csv")[0]
    shutil.copy(STORED / source / row["path"], folder / "photo.png")
    cases = [row | {"bag_id": f"c{n}", "path": "photo.png", "group": ""} for n in range(CASES + 1)]
    page, table = folder / "review.html", write_rows(folder / "new.csv", cases)
    mil.predict(
        table, folder / "out.csv", saved_model=STORED / example, page=page, spot_share=spot_share
    )
    return page


@pytest.fixture(scope="module")
def two_targets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    return write_page(folder, "v3/two_targets/lite", "v3/sources/two_targets")


@pytest.fixture(scope="module")
def one_class(tmp_path_factory):
    return write_page(tmp_path_factory.mktemp("class"), "v3/lite", "v2/sources/photos_one_label")


@pytest.fixture(scope="module")
def one_amount(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amount")
    return write_page(folder, "v3/dated_amount/lite", "v3/sources/dated_amount")


class Tab:
    """A review page in a browser whose clock moves only when it is told to."""

    def __init__(self, context, path):
        self.page = context.new_page()
        self.page.goto(path.as_uri())

    def keys(self, *bursts):
        """Types each burst at once, and then pauses. A capitalised name like "Enter" is one key."""
        for burst in bursts:
            if burst[0].isupper():
                self.page.keyboard.press(burst)
            else:
                self.page.keyboard.type(burst)
            self.pause()

    def pause(self):
        self.page.clock.run_for(2000)

    def text(self, selector):
        return self.page.locator(selector).text_content()

    @property
    def case(self):
        return self.text("#name")

    @property
    def answers(self):
        """Returns each target's answer as the screen states it: a text, DONT_KNOW, or None."""
        shown = []
        for line in self.page.locator(".given").all_text_contents():
            _, is_answered, answer = line.partition("Your answer: ")
            if is_answered:
                shown.append(answer)
            elif "don't know" in line:
                shown.append(DONT_KNOW)
            else:
                shown.append(None)
        return shown

    def save(self):
        """Returns each saved case's answers."""
        with self.page.expect_download() as download:
            self.page.click("#save")
        with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file))[1:]
        return {row[0]: row[-self.page.locator(".target").count() :] for row in rows}


@pytest.fixture
def open_tab(browser):
    context, errors = browser.new_context(), []
    context.clock.install(time=0)
    context.clock.pause_at(1000)
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("dialog", lambda it: it.accept() if it.type == "beforeunload" else it.dismiss())
    yield lambda path: Tab(context, path)
    context.close()
    assert errors == []


def test_enter_never_stores_the_models_amount(open_tab, one_amount, two_targets):
    tab = open_tab(one_amount)
    first = tab.case
    tab.keys("Enter", "Enter")
    assert tab.case == first and "Give an answer" in tab.text(".objection")
    tab.keys("unknown\n")
    second = tab.case
    tab.keys("250\n")
    assert tab.save() == {first: [DONT_KNOW], second: ["250"]}

    tab = open_tab(two_targets)
    first, suggested = tab.case, tab.page.locator(".answer strong").first.text_content()
    tab.keys("Enter", "Enter")
    second = tab.case
    tab.keys("ArrowDown", "75\n")
    assert tab.save() == {first: [suggested, ""], second: ["", "75"]}


def test_keys_stay_in_their_target(open_tab, two_targets):
    tab = open_tab(two_targets)
    first = tab.case
    tab.keys("3", "2")
    assert tab.answers == ["green", None]
    for typed in ("250", "31", "7"):
        tab.keys(typed, "Enter")
        assert "is no class" in tab.page.locator(".objection").first.text_content()
        tab.keys("Escape")
        assert tab.answers == ["green", None]
    tab.keys("Enter", "unknown")
    assert (tab.case, tab.answers) == (first, ["green", DONT_KNOW])
    assert "0 decided" in tab.text("#progress")


@pytest.mark.parametrize("double_tap", ["22", "\n\n"])
def test_a_double_tap_decides_one_case_and_u_takes_it_back(open_tab, one_class, double_tap):
    tab = open_tab(one_class)
    first = tab.case
    tab.keys(double_tap)
    assert tab.case != first and "1 decided" in tab.text("#progress")
    tab.keys("u")
    assert tab.case == first and "0 decided" in tab.text("#progress")
    tab.page.dblclick("#confirm")
    assert list(tab.save()) == [first]


def test_a_class_keeps_its_key_and_its_place(open_tab, tmp_path):
    source = STORED / "v3/sources/two_targets/cases.csv"
    model, path = STORED / "v3/two_targets/lite", tmp_path / "review.html"
    mil.predict(source, tmp_path / "out.csv", saved_model=model, page=path, spot_share=0.5)
    tab, suggested = open_tab(path), set()
    for _ in range(path.read_text().count('id="case-')):
        assert tab.page.locator(".choices button").all_text_contents() == [
            "1blue",
            "2green",
            "3red",
        ]
        suggested.add(tab.page.locator(".answer").first.text_content())
        tab.keys("ArrowRight")
    assert suggested > {""}


def test_classes_that_are_digits_are_their_own_keys(open_tab, one_class, tmp_path):
    digits = one_class.read_text().replace(
        '"classes":["blue","green","red"]', '"classes":["0","1","2"]'
    )
    (tmp_path / "digits.html").write_text(digits)
    tab = open_tab(tmp_path / "digits.html")
    tab.keys("0", "1")
    assert list(tab.save().values()) == [["0"], ["1"]]


def test_a_grade_is_typed_as_its_number(open_tab, one_class, tmp_path):
    grades = one_class.read_text().replace('["blue","green","red"]', '["0","1","10","2","3"]')
    (tmp_path / "grades.html").write_text(grades)
    tab = open_tab(tmp_path / "grades.html")
    tab.keys("3\n", "10\n")
    assert list(tab.save().values()) == [["3"], ["10"]]


def test_slow_typing_is_typing_too(open_tab, two_targets):
    tab = open_tab(two_targets)
    tab.keys("1", "Enter", "Enter")

    def type_slowly(text):
        for character in text:
            tab.page.keyboard.press(character)
            tab.page.clock.run_for(600)

    type_slowly("32")
    tab.pause()
    type_slowly("1250")
    tab.keys("Escape", "Enter")
    type_slowly("unknown")
    assert tab.answers == ["green", DONT_KNOW] and "1 decided" in tab.text("#progress")


def test_another_models_decisions_are_not_this_pages(open_tab, one_amount, tmp_path):
    open_tab(one_amount).keys("250\n")
    model = shutil.copytree(STORED / "v3/dated_amount/lite", tmp_path / "days")
    described = model / "1/nested_mil_lite.json"
    described.write_text(
        described.read_text().replace('"value_name": "cost"', '"value_name": "days"')
    )
    page = write_page(tmp_path, model, "v3/sources/dated_amount")
    assert "0 decided" in open_tab(page).text("#progress")


def test_photos_that_came_as_bytes_reach_the_records(open_tab, tmp_path):
    cells = {"bag_id": "0100", "km": 5, "make": "Fiat", "day": "2025-09-01", "notes": "hail"}
    frame = pd.DataFrame([cells | {"path": (STORED / "v3/week/120_front0.png").read_bytes()}])
    model, page = STORED / "v3/two_targets/lite", tmp_path / "review.html"
    mil.predict(frame, tmp_path / "out.csv", saved_model=model, page=page, spot_share=1)
    tab = open_tab(page)
    with tab.page.expect_download() as download:
        tab.keys("3", "Enter", "Enter", "s")
    # As a spreadsheet saves it again, with the id as a number.
    pd.read_csv(download.value.path()).to_csv(tmp_path / "reviewed.csv", index=False)
    records = shutil.copytree(STORED / "v3/sources/two_targets/records", tmp_path / "records")
    mil.records(tmp_path / "reviewed.csv", records, append=True)
    entries = {entry.id: entry for entry in Records(str(records)).entries}
    assert entries["0100"].targets[0] == ("red",) and len(entries["0100"].photo_hashes) == 1


def test_saving_names_the_cases_that_are_not_confirmed(open_tab, two_targets):
    tab = open_tab(two_targets)
    first = tab.case
    tab.keys("1", "ArrowRight", "2", "Enter", "Enter")
    assert first not in tab.save()
    assert f"not in the file: {first}." in tab.text("#saved")


def test_other_photos_under_the_same_names_are_open_cases(open_tab, tmp_path):
    source = write_rows(tmp_path / "new.csv", [read_rows(STORED / "v3/week/new.csv")[0]])
    path, model = tmp_path / "review.html", STORED / "v3/two_targets/lite"
    for photo, decided_before in (("first", 0), ("first", 1), ("next week's", 0)):
        (tmp_path / "120_front0.png").write_bytes(noise_photo(photo).content)
        mil.predict(source, tmp_path / "out.csv", saved_model=model, page=path, spot_share=1)
        tab = open_tab(path)
        assert f"{decided_before} decided" in tab.text("#progress")
        tab.keys("1", "Enter", "Enter")


def test_what_was_typed_reaches_the_records_and_nothing_else(open_tab, two_targets, tmp_path):
    tab = open_tab(two_targets)
    expected = {}
    for bursts, targets in (
        (("3", "Enter", "1.250,5\n"), (("red",), 1250.5)),
        (("?", "Enter", "0\n"), (None, 0)),
        (("2", "Enter", "Enter"), (("green",), None)),
        (("?", "Enter", "?", "Enter"), (None, None)),
    ):
        expected[tab.case] = targets
        tab.keys(*bursts)
    with tab.page.expect_download() as download:
        tab.keys("s")
    download.value.save_as(tmp_path / "reviewed.csv")
    records = shutil.copytree(STORED / "v3/sources/two_targets/records", tmp_path / "records")
    mil.records(tmp_path / "reviewed.csv", records, append=True)
    added = [entry for entry in Records(str(records)).entries if entry.id.startswith("c")]
    assert {entry.id: entry.targets for entry in added} == expected


class Reviewer:
    """Takes random steps in two tabs, and knows what each should show and what should be saved."""

    def __init__(self, tabs, seed):
        self.random, self.tabs = random.Random(seed), tabs
        self.tab = tabs[0]
        self.decisions, self.drafts = {}, {tab: {} for tab in tabs}
        self.confirmed = {tab: [] for tab in tabs}

    def without_draft(self):
        return self.decisions.get(self.tab.case, [None, None])

    def expected(self):
        return self.drafts[self.tab].get(self.tab.case, self.without_draft())

    def answer(self, target, answer):
        answers = list(self.expected())
        answers[target] = answer
        self.drafts[self.tab][self.tab.case] = answers
        if answers == self.without_draft():
            del self.drafts[self.tab][self.tab.case]

    def go_to_target(self, target):
        self.tab.page.locator("input").nth(target).focus()
        self.tab.page.locator("input").nth(target).blur()

    def choose_class(self):
        key = self.random.choice("123?")
        self.go_to_target(0)
        self.answer(0, dict(zip("123?", [*COLOURS, DONT_KNOW], strict=True))[key])
        self.tab.keys(key)

    def type_amount(self):
        amount = str(self.random.choice([2, 31, 250, 12.5]))
        self.go_to_target(1)
        self.answer(1, amount)
        self.tab.keys(amount)

    def type_in_the_wrong_target(self):
        self.go_to_target(0)
        self.tab.keys(self.random.choice(["250", "32", "sun", "unsure", "no"]), "Escape")

    def confirm(self):
        case, shown = self.tab.case, self.tab.answers
        if self.random.random() < 0.5:
            self.tab.page.dblclick("#confirm")
        else:
            self.go_to_target(1)
            self.tab.page.keyboard.type("\n" * self.random.choice([1, 2]))
        self.tab.pause()
        if shown != [None, None]:
            self.decisions[case] = [answer or DONT_KNOW for answer in shown]
            self.drafts[self.tab].pop(case, None)
            self.confirmed[self.tab].append(case)

    def undo(self):
        case = self.tab.case
        earlier = [name for name in self.confirmed[self.tab] if name in self.decisions]
        if case in self.drafts[self.tab]:
            del self.drafts[self.tab][case]
        elif case in self.decisions:
            del self.decisions[case]
        elif earlier:
            self.drafts[self.tab].setdefault(earlier[-1], self.decisions.pop(earlier[-1]))
        self.go_to_target(0)
        self.tab.keys("u")

    def move(self):
        self.go_to_target(0)
        self.tab.keys(self.random.choice(["ArrowLeft", "ArrowRight", "n"]))

    def reload(self):
        self.tab.page.reload()
        self.confirmed[self.tab] = []

    def switch_tabs(self):
        (self.tab,) = (tab for tab in self.tabs if tab is not self.tab)
        # The other tab's decisions arrive as events.
        self.tab.page.wait_for_timeout(100)
        self.tab.pause()

    def step(self):
        steps = [self.choose_class, self.type_amount, self.confirm] * 2
        steps += [
            self.type_in_the_wrong_target,
            self.undo,
            self.move,
            self.reload,
            self.switch_tabs,
        ]
        self.random.choice(steps)()
        assert self.tab.answers == self.expected()
        assert f"; {len(self.decisions)} decided" in self.tab.text("#progress")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_any_steps_in_two_tabs_save_what_the_screen_showed(open_tab, two_targets, seed):
    reviewer = Reviewer([open_tab(two_targets), open_tab(two_targets)], seed)
    for _ in range(3):
        for _ in range(20):
            reviewer.step()
        if reviewer.decisions:
            assert reviewer.tab.save() == reviewer.decisions
    assert reviewer.decisions
