import pytest

from ringcheck.debug.html.markup import element
from ringcheck.debug.html.page import page

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;\x1b[2J\u202e\\n\né\udc80"
SHOWN = "</script><img src=x onerror=alert(1)>\"'&amp;\\x1b[2J\\u202e\\n\\né\\udc80"


def test_text_stays_text_in_the_title_the_body_attributes_and_data(browser, tmp_path):
    script = tmp_path / "read.js"
    script.write_text("window.given = JSON.parse(document.getElementById('data').textContent);")
    body = element("p", HOSTILE, title=HOSTILE)
    path = tmp_path / "page.html"
    path.write_bytes(page(HOSTILE, body, data={HOSTILE: [HOSTILE]}, scripts=[script]).encode())
    with browser.open(path) as shown:
        assert shown.title() == shown.text_content("p") == SHOWN
        assert shown.get_attribute("p", "title") == SHOWN
        assert shown.evaluate("given") == {SHOWN: [SHOWN]}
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
