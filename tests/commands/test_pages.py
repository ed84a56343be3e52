"""Every page in Chromium: for any reader, on any screen, and from any folder."""

import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

import nested_mil_tf as mil
from tests.commands.test_agreeing_figures import COUNT, SOLVED, TARGETS, table
from tests.commands.test_review_page import needs_chromium

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def pages(nested, tmp_path_factory):
    run = shutil.copytree(nested.run, tmp_path_factory.mktemp("pages") / "run")
    mil.audit(run, records=nested.records)
    mil.evaluate(run, records=nested.records)
    mil.compare(run, run, records=nested.records)
    mil.predict(nested.source, run / "out.csv", run=run, page=run / "review.html", spot_share=0.1)
    moved = tmp_path_factory.mktemp("moved")
    for page in run.glob("*.html"):
        shutil.move(page, moved)
    return moved


@pytest.fixture(scope="module")
def two_target_pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two targets")
    source = table(folder / "cases.csv", "cost", blank_from=COUNT - 10)
    for name, tolerance in (("old", "500"), ("new", "1")):
        options = mil.TrainOptions(**SOLVED, target_accuracy=0.8, tolerance=tolerance)
        mil.fit(source, folder / name, TARGETS, options)
    mil.audit(folder / "new")
    mil.compare(folder / "old", folder / "new")
    return folder / "new"


@pytest.mark.parametrize("name", ["report", "audit", "comparison", "review"])
def test_a_page_is_accessible_on_a_phone_in_the_dark_and_in_print(pages, name):
    assert_accessible(pages, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["report", "audit", "comparison"])
def test_a_page_about_two_targets_is_accessible(two_target_pages, name):
    assert_accessible(two_target_pages, name)


def assert_accessible(pages, name):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 360, "height": 740}, bypass_csp=True)
        page.goto((pages / f"{name}.html").as_uri())
        for scheme, media in (("light", "screen"), ("dark", "screen"), ("dark", "print")):
            page.emulate_media(color_scheme=scheme, media=media)
            faults = Axe().run(page).response["violations"]
            assert [(own["id"], own["nodes"][0]["html"][:200]) for own in faults] == []
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].every(own => own.naturalWidth)")
        if name != "review":
            assert "What to do next" in page.locator("#opening").text_content()
