"""The HTML in a real browser, the PDF and the Markdown."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

import fuaudit
from fuaudit.audit.curves import curve_of
from fuaudit.report.blocks import Bullets, Table
from fuaudit.report.formats import rendered
from fuaudit.report.markdown import to_markdown
from fuaudit.report.text import printable

VERDICTS = ["pass", "fail", "inconclusive"]
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('main *')]
    .map(node => parseFloat(getComputedStyle(node).fontSize)))"""
SCROLLING = """[document.documentElement, ...document.querySelectorAll('.scroll')]
    .filter(node => node.scrollWidth > node.clientWidth + 1).length"""


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.mark.parametrize("verdict", VERDICTS)
def test_the_page_stands_alone_and_reads_on_a_phone_and_in_print(
    browser, audits, verdict, odd, tmp_path
):
    path, events = tmp_path / "report.html", []
    fuaudit.write_report(audits[verdict], path)
    page = browser.new_page(viewport={"width": 360, "height": 740})
    for name in ("console", "pageerror", "dialog"):
        page.on(name, events.append)
    local = "file:", "data:"
    page.on("request", lambda request: request.url.startswith(local) or events.append(request))
    page.goto(path.as_uri())
    assert not events
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
    assert (page.evaluate(SCROLLING), page.evaluate(SMALLEST_TEXT) >= 13) == (0, True)
    assert verdict.upper() in page.locator(".finding.main").inner_text()
    for name in VERDICTS:
        assert all(name in text.lower() for text in page.locator(f".{name}").all_inner_texts())
    assert (odd in page.inner_text("main")) == (verdict == "fail")

    printed = PdfReader(io.BytesIO(page.pdf(format="A4")))
    first, second, *_ = (sheet.extract_text() for sheet in printed.pages)
    assert ("What this report is not" in first, second.startswith("The evidence")) == (True, True)


@pytest.mark.parametrize("verdict", VERDICTS)
def test_the_pdfs_first_page_says_all_that_a_non_specialist_needs(audits, verdict):
    pages = PdfReader(io.BytesIO(rendered(audits[verdict], Path("a.pdf")))).pages
    first, whole = (
        " ".join(" ".join(page.extract_text() for page in some).split())
        for some in (pages[:1], pages)
    )
    for words in (
        verdict.upper(),
        "still hold",
        "holding both",
        "What to do next",
        "not a legal certification",
    ):
        assert words in first
    assert ("Looser than usual" in first) == (verdict == "pass")
    assert ('<img src=x onerror="alert(1)">' in first) == (verdict == "fail")
    assert audits[verdict].inputs["data"].sha256 in whole.replace(" ", "")
    assert "client:0" not in whole + audits[verdict].to_json()


@given(
    st.text("ab1 .)_*`[]()<>|&#!\\~:-+=@$\n", min_size=1).filter(lambda text: text == text.strip())
)
@example("-")
@example("--")
@example("11. a")
def test_any_text_stays_text_in_markdown(text):
    source = to_markdown([Table(["h"], [[text]]), Bullets([text])]).decode()
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    _, *inlines = (token.children for token in tokens if token.type == "inline")
    assert [[(token.type, token.content) for token in children] for children in inlines] == [
        [("text", printable(text))]
    ] * 2


def test_a_report_does_not_grow_with_the_records(audits):
    rng = np.random.default_rng(0)
    curve = curve_of(rng.normal(1, 1, 100_000), rng.normal(0, 1, 100_000))
    assert np.interp(0.1587, curve.false_positives, curve.true_positives) == pytest.approx(
        0.5, abs=0.01
    )
    large = audits["pass"].model_copy(update={"curves": {"residual": curve, "deletion": curve}})
    assert len(rendered(large, Path("a.html"))) < 500_000


def test_the_other_results_render_from_their_json(in_run, cli):
    lines = {
        "compare --methods fedaccum,prune --seeds 1 --no-audit": "prune skipped",
        "reconstruct before.safetensors --batch-size 5": "5 of 5 records",
        "defend before.safetensors before.safetensors --defense prune:0.5 --shadows 2": (
            "No defense"
        ),
        "verifi --method fedaccum": "markers",
    }
    for line, words in lines.items():
        assert cli(f"{line} --json r.json --report live.md")[0] in (0, 1)
        assert cli("report r.json --out r.md --out r.html --out r.pdf")[0] == 0
        assert Path("r.md").read_text() == Path("live.md").read_text()
        assert words in Path("r.html").read_text()
        assert cli("report r.json --out r.sarif")[0] == 2
