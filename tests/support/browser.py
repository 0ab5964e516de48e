"""Headless Chromium, for the tests of reports.

A conftest.py imports the `browser` fixture. The tests of a module share one Chromium:

    with browser.open(path) as page:  # Playwright's Page: evaluate, click, screenshot...
        assert page.inner_text("h1") == ...
"""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

FLAGS = ["--disable-gpu", "--disable-quic", "--no-zygote", "--in-process-gpu"]


class Browser:
    def __init__(self, chromium):
        self._context = chromium.new_context(offline=True)

    @contextlib.contextmanager
    def open(self, path, *, dark=False, width=1280, height=900):
        """Leaving the block fails after a console error or warning, a dialog, or any request."""
        address = Path(path).resolve().as_uri()
        complaints = []

        def on_console(message):
            if message.type in ("error", "warning", "assert"):
                complaints.append(f"console: {message.text}")

        def on_request(request):
            if request.url.partition("#")[0] != address:
                complaints.append(f"request: {request.url}")

        def on_dialog(dialog):
            complaints.append(f"dialog: {dialog.message}")
            dialog.dismiss()

        page = self._context.new_page()
        try:
            page.on("console", on_console)
            page.on("request", on_request)
            page.on("dialog", on_dialog)
            page.on("pageerror", lambda error: complaints.append(f"exception: {error}"))
            page.set_viewport_size({"width": width, "height": height})
            page.emulate_media(color_scheme="dark" if dark else "light")
            page.goto(address)
            yield page
            page.evaluate("new Promise(requestAnimationFrame)")  # Lets late complaints arrive.
        finally:
            page.close()
        assert not complaints, complaints


@contextlib.contextmanager
def launched():
    """Without `chromium` on PATH a test skips, or fails where CI is set."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=FLAGS)
        with contextlib.closing(chromium):
            yield Browser(chromium)


# No longer than a module: Playwright keeps an event loop in this thread, which upsets asyncio.
@pytest.fixture(scope="module")
def browser():
    with launched() as running:
        yield running
