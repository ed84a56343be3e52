"""Every page in Chromium: for any reader, on any screen, and from any folder."""

import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe

import nested_mil_tf as mil
from tests.commands.samples import LABELS_AND_COSTS, LINEAR_PROBE, labels_and_costs, needs_chromium

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def pages(nested, tmp_path_factory):
    """Returns a folder with a run's four pages, and none of the files that lay beside them."""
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
    source = labels_and_costs(folder / "cases.csv", "cost", blank_count=10)
    for name, tolerance in (("old", "500"), ("new", "1")):
        options = mil.TrainOptions(**LINEAR_PROBE, target_accuracy=0.8, tolerance=tolerance)
        mil.fit(source, folder / name, LABELS_AND_COSTS, options)
    mil.audit(folder / "new")
    mil.compare(folder / "old", folder / "new")
    return folder / "new"


@pytest.mark.parametrize("name", ["report", "audit", "comparison", "review"])
def test_a_page_is_accessible_on_a_phone_in_the_dark_and_in_print(browser, pages, name):
    assert_accessible(browser, pages / f"{name}.html")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["report", "audit", "comparison"])
def test_a_page_about_two_targets_is_accessible(browser, two_target_pages, name):
    assert_accessible(browser, two_target_pages / f"{name}.html")


def assert_accessible(browser, path):
    with browser.new_page(viewport={"width": 360, "height": 740}, bypass_csp=True) as page:
        page.goto(path.as_uri())
        for scheme, media in (("light", "screen"), ("dark", "screen"), ("dark", "print")):
            page.emulate_media(color_scheme=scheme, media=media)
            faults = Axe().run(page).response["violations"]
            assert [(fault["id"], fault["nodes"][0]["html"][:200]) for fault in faults] == []
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        if path.stem != "review":
            assert "What to do next" in page.locator("#opening").text_content()
