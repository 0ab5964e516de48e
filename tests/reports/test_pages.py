"""One module, so that its tests share one browser."""

import shutil
import signal
from pathlib import Path

import pytest

from ringcheck.debug.coverage import FileCoverage
from ringcheck.debug.html import covered_source
from ringcheck.debug.html.markup import element, fragment
from ringcheck.debug.html.page import page
from ringcheck.fuzz.campaign import Campaign
from ringcheck.fuzz.history import load_histories
from ringcheck.machine.image import load_image
from ringcheck.targets.npu.requirements import requirements
from ringcheck_firmware.reference import IMAGE_PATH
from support.command_line import assert_refused, ringcheck
from support.hostile_firmware import BROKEN, BUG, HOSTILE, SHOWN, SYMBOL_SHOWN, hostile_image
from support.virt import FIXTURES

AWKWARD = "</script><img src=x onerror=alert(1)>\"'&amp;\x1b[2J\u202e\\n\né\udc80"
AWKWARD_SHOWN = "</script><img src=x onerror=alert(1)>\"'&amp;\\x1b[2J\\u202e\\n\\né\\udc80"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def figures(shown):
    names, values = (shown.locator(f".figures {tag}").all_text_contents() for tag in ("dt", "dd"))
    return {name: float(value.replace(",", "")) for name, value in zip(names, values, strict=True)}


def test_text_stays_text_in_the_title_the_body_attributes_and_data(browser, tmp_path):
    script = tmp_path / "read.js"
    script.write_text("window.given = JSON.parse(document.getElementById('data').textContent);")
    body = element("p", AWKWARD, title=AWKWARD)
    path = tmp_path / "page.html"
    path.write_bytes(page(AWKWARD, body, data={AWKWARD: [AWKWARD]}, scripts=[script]).encode())
    with browser.open(path) as shown:
        assert shown.title() == shown.text_content("p") == AWKWARD_SHOWN
        assert shown.get_attribute("p", "title") == AWKWARD_SHOWN
        assert shown.evaluate("given") == {AWKWARD_SHOWN: [AWKWARD_SHOWN]}
        light = shown.evaluate("getComputedStyle(document.body).color")
        shown.emulate_media(color_scheme="dark")
        assert shown.evaluate("getComputedStyle(document.body).color") != light


def test_a_page_can_neither_load_a_file_nor_parse_text_as_markup(browser, tmp_path):
    script = tmp_path / "careless.js"
    script.write_text("document.body.innerHTML = '<b>';")
    path = tmp_path / "page.html"
    path.write_text(page("", element("img", src="beside.png"), scripts=[script]))
    with pytest.raises(AssertionError) as raised, browser.open(path):
        pass
    assert "Content Security Policy" in str(raised.value)
    assert "TrustedHTML" in str(raised.value)


def test_the_conformance_page_has_every_result_and_each_failure_in_full(browser, tmp_path):
    image = hostile_image(tmp_path)
    command = ("conform", image, "--only", f"{BROKEN},TOKEN-001", "--json")
    report = ringcheck(*command, "--report", "page.html").json
    failed = [result for result in report["results"] if result["failure"]]
    with browser.open("page.html") as shown:
        assert shown.text_content("h1") == f"Conformance of {SHOWN}.elfFAILED"
        counts = figures(shown)
        assert all(counts[name] == report[name] for name in ("requirements", "passed", "failed"))
        for result in failed:
            card = shown.text_content(f"article#{result['id']}")
            for text in (result["failure"]["observed"], "mcause", SHOWN, SYMBOL_SHOWN):
                assert text in card
        assert shown.locator("img").count() == 0

        ids = shown.locator("tbody tr:visible td:first-child")
        assert ids.all_text_contents() == [result["id"] for result in report["results"]]
        shown.fill("input", "token-001 MUST")
        assert ids.all_text_contents() == ["TOKEN-001"]
        row = shown.text_content("tbody tr:visible")
        assert requirements()["TOKEN-001"].text.replace("`", "") in row
        assert row.endswith("MUSTTOKENSpassed")
        shown.dispatch_event("button[data-result=failed]", "click")
        assert ids.count() == 0
        shown.fill("input", "")
        assert ids.all_text_contents() == [result["id"] for result in failed] != []


def test_the_campaign_page_has_every_run_each_finding_and_the_source(browser, tmp_path):
    image = hostile_image(tmp_path, has_lines=True)
    Path("fuzz-out/history").mkdir(parents=True)
    shutil.copy(FIXTURES / "history-v1.toml", "fuzz-out/history/000001.toml")
    Path("fuzz-out/findings").mkdir()
    reproducer = BUG.witness_path.read_text() + f"# {HOSTILE.replace(chr(27), '')}\n"
    Path(f"fuzz-out/findings/{HOSTILE}.toml").write_text(reproducer)
    command = ("fuzz", image, "--cases", 2, "--seed", 1, "--coverage", "lines.info", "--json")
    report = ringcheck(*command, "--report", "page.html").json
    assert report["status"] == "failed", report
    with browser.open("page.html") as shown:
        counts = figures(shown)
        for name in ("cases", "commands", "edges"):
            assert counts[name] == report[name]
        assert shown.eval_on_selector_all(
            "#edges .run", "all => all.map(r => r.className.baseVal)"
        ) == [
            "run other",
            "run",
        ]
        assert shown.text_content("#edges .run:not(.other) > title").startswith(
            f"{report['edges']:,} "
        )
        first, second = (
            [float(point.split(",")[0]) for point in line.get_attribute("points").split()]
            for line in shown.locator("#edges polyline").all()
        )
        assert first + second == sorted(first + second)

        card = shown.text_content("#findings article")
        assert f"ringcheck replay 'fuzz-out/findings/{SHOWN}.toml'" in card
        assert 'permissions = ["READ"]' in card
        assert SYMBOL_SHOWN in card

        assert shown.locator("li.ran").count() == report["lines_run"]
        assert shown.locator("li.missed").count() == report["lines"] - report["lines_run"] > 0
        assert any(
            f"source {SHOWN}" in line for line in shown.locator("li.ran").all_text_contents()
        )
        assert shown.locator("img").count() == 0


@pytest.mark.parametrize(
    "command", [("conform", "--only", "BOOT-006"), ("fuzz", "--cases", 2, "--seed", 1)]
)
def test_a_page_changes_no_count(command):
    def counts(*options):
        report = ringcheck(*command, "raw.bin", *options, "--json").json
        shutil.rmtree("fuzz-out", ignore_errors=True)
        return report | {"seconds": None}

    Path("raw.bin").write_bytes(load_image(IMAGE_PATH).flatten(0))
    assert counts() == counts("--report", "page.html")
    assert "PASSED" in Path("page.html").read_text()


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_still_gives_a_page_and_a_history_to_the_end(monkeypatch, presses):
    take = Campaign._take

    def interrupting(self, *arguments):
        take(self, *arguments)
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        monkeypatch.setattr(Campaign, "_take", take)

    monkeypatch.setattr(Campaign, "_take", interrupting)
    Path("raw.bin").write_bytes(load_image(IMAGE_PATH).flatten(0))
    ran = ringcheck("fuzz", "raw.bin", "--seed", 1, "--report", "page.html", "--json")
    (history,) = load_histories("fuzz-out", pytest.fail)
    assert (ran.status, history.samples[-1].cases) == (130, ran.json["cases"])
    assert ran.json["cases"] > 0
    text = Path("page.html").read_text()
    assert "INTERRUPTED" in text
    assert "The image has no line information" in text


def test_source_that_is_absent_stale_or_too_long_is_given_as_line_numbers(tmp_path, monkeypatch):
    def shown(*names):
        files = {str(tmp_path / name): FileCoverage({1: True, 3: False}) for name in names}
        return fragment(covered_source.covered_source(files))

    assert "are not on this machine" in shown("a.c")
    assert "Lines that did not run: 3" in shown("a.c")
    Path("a.c").write_text("one\n")
    assert "has changed since" in shown("a.c")
    Path("a.c").write_text("one\ntwo\nthree\n")
    Path("b.c").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n")
    listing = '<li class="ran">one</li><li>two</li><li class="missed">three</li>'
    assert shown("a.c", "b.c").count(listing) == 2
    monkeypatch.setattr(covered_source, "MAX_TOTAL_LINES", 5)
    assert shown("a.c", "b.c").count(listing) == 1
    assert "no room" in shown("a.c", "b.c")


@pytest.mark.parametrize("command", ["conform", "fuzz"])
def test_a_page_that_cannot_be_written_is_refused_before_the_run(command):
    shutil.copy(IMAGE_PATH, "fw.elf")
    assert_refused(ringcheck(command, "fw.elf", "--report", "fw.elf"), "is also an input")
    assert_refused(ringcheck(command, "--report", "x", "--junit", "x"), "another output")
    assert_refused(ringcheck(command, "--report", "absent/page.html"), "cannot write")
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["fw.elf"]
