import os

import pytest


@pytest.fixture(scope="session")
def browser():
    from benchmarks.screenshot import chromium

    try:
        started = chromium()
    except FileNotFoundError as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))
    with started:
        yield started


@pytest.fixture
def page(browser, tmp_path):
    from benchmarks.screenshot import resize
    from tests.report.page import Page

    resize(browser, 1280, 1400)
    yield Page(browser, tmp_path)
    assert browser.get_log("browser") == []
