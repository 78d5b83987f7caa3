"""Pages as headless Chromium shows them."""

import json
import shutil

import pytest

import surefoot

MARKUP = '</title></text><b class="stray">$x$ & "y"</b>'

# Labels that a chart's edge cuts off.
CLIPPED = """() => [...document.querySelectorAll("svg text")].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return inner.left < outer.left - 1 || inner.right > outer.right + 1
        || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a file offline, and insists that it asks for nothing else and logs no error."""
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def open_file(path):
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert not complaints
        return page

    yield open_file
    page.close()


def test_a_runs_page_opens_with_the_verdict_and_fits_any_screen(visit, pole_run, tmp_path):
    surefoot.write_report(pole_run, tmp_path / "page.html", steps=0)
    page = visit(tmp_path / "page.html")
    assert page.locator("h2").first.inner_text() == pole_run.verdict.headline
    assert page.locator("svg").count() >= 4
    for width in (1400, 380):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CLIPPED) == []
        assert all(svg.bounding_box()["height"] > 150 for svg in page.locator("svg").all())


def test_users_text_stays_text(visit, tmp_path):
    labels = {"title": MARKUP, "x_label": MARKUP, "y_label": MARKUP}
    series = [{"name": MARKUP, "x": [MARKUP], "y": [1]}]
    figures = [labels | {"kind": kind, "series": series} for kind in ("lines", "scatter", "bars")]
    results = {
        "format": 1,
        "title": MARKUP,
        "tables": [{"title": MARKUP, "columns": [MARKUP], "rows": [[MARKUP]]}],
        "figures": [*figures, labels | {"kind": "grid", "cells": [[MARKUP]]}],
        "failed": [{"name": MARKUP, "error": MARKUP}],
    }
    (tmp_path / "results.json").write_text(json.dumps(results))
    surefoot.write_report(tmp_path, tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator(".stray").count() == 0
    for place in ("h1", "h2 >> nth=-1", "td", "pre", ".legend span"):
        assert page.locator(place).first.text_content() == MARKUP
    drawn = [svg.locator("text").all_text_contents() for svg in page.locator("svg").all()]
    assert [texts.count(MARKUP) for texts in drawn] == [2, 2, 2, 3]
