"""The pages as Chromium lays them out, on a phone, on a desk and on paper."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import polars as pl
import pytest

from report.studies import comparison, failed_audit, many_tables

OFFLINE = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


def program(*names):
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    missing = pytest.fail if os.environ.get("PLB_TEST_REQUIRE_BROWSER") else pytest.skip
    return missing(f"{names[0]} is not installed")


@pytest.fixture
def browser(tmp_path):
    command = [
        program("chromium", "google-chrome"),
        "--headless",
        "--disable-gpu",
        "--hide-scrollbars",
        "--log-level=3",
        *OFFLINE.split(),
    ]
    command += [f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    return lambda *arguments: subprocess.check_output([*command, *arguments], encoding="utf-8", timeout=300)


def test_no_number_is_cut_and_a_reader_finds_their_way(browser, shop, tmp_path):
    many_tables(shop)
    job, blocked = [shop.report.as_uri(), shop.page.as_uri()], failed_audit(tmp_path).as_uri()
    pages = [*job, blocked, *(page.as_uri() for page in comparison(tmp_path))]
    asked = urlencode({"pages": pages, "widths": [360, 1280]}, doseq=True)
    address = f"{Path(__file__).with_name('measure.html').as_uri()}?{asked}"
    shown = browser("--allow-file-access-from-files", "--virtual-time-budget=60000", "--dump-dom", address)
    found = json.loads(html.unescape(re.search("<body>(.*)</body>", shown, re.DOTALL)[1]))
    assert len(found) == 2 * len(pages)
    sound = {"isStyled": True, "loaded": 0, "cutNumbers": [], "scrollsSideways": False, "rowsWithoutNames": 0}
    for page in found:
        assert page == page | sound | {"foldedAfterContents": 0}
        first_screen = " ".join(page["firstScreen"])
        if page["address"] in job:
            assert page["folded"] == 6
        if page["address"] == job[1]:
            assert "from 0" in first_screen
        if page["address"] == blocked:
            assert "max_attack_auc" in first_screen and "Retrain" in first_screen


def test_a_printed_report_has_every_row_and_says_on_each_sheet_that_it_is_local(browser, shop, tmp_path):
    pdftotext, pdf = program("pdftotext"), tmp_path / "report.pdf"
    many_tables(shop)
    browser("--no-pdf-header-footer", f"--print-to-pdf={pdf}", shop.report.as_uri())
    sheets = subprocess.check_output([pdftotext, "-layout", pdf, "-"], encoding="utf-8").split("\f")[:-1]
    assert len(sheets) > 3
    assert all("Local only. Do not share this page." in sheet for sheet in sheets)
    assert "Local only" not in shop.page.read_text(encoding="utf-8")
    printed = re.findall(r"^ *(\d+) +north +(\d+)", "".join(sheets), re.MULTILINE)
    assert printed == pl.read_csv(shop.out / "long.csv").filter(site="north").select("week", "n").cast(str).rows()
