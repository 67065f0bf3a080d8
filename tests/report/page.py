"""A published page, open in Chromium."""

import functools
import http.server
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.screenshot import visit
from compat.model.publishing import add_model
from compat.report.publish import publish


class Page:
    def __init__(self, browser, folder):
        self.browser, self.folder = browser, folder

    def open(self, shown, fragment=""):
        shown = dict(shown)
        add_model(shown, lambda row: {})
        publish(shown, self.folder)
        self.visit(f"{(self.folder / 'index.html').as_uri()}#{fragment}")

    def visit(self, url):
        visit(self.browser, url)

    def one(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="e.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.browser.execute_script(script, selector)

    def ask(self, text):
        """Pastes it into the box, and gives the answer's outcome."""
        self.one("#search").clear()
        self.one("#search").click()
        self.browser.execute_cdp_cmd("Input.insertText", {"text": text})
        self.until(lambda: self.fragment().get("q") == [text])
        return self.each(".answer", "e.dataset.outcome")

    @contextmanager
    def served(self):
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=self.folder)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                self.visit(address := f"http://127.0.0.1:{server.server_port}/")
                yield address
            finally:
                server.shutdown()

    def focused(self):
        return self.browser.switch_to.active_element

    def listed(self):
        return self.each("#stacks .summary button", "e.title")

    def choose(self, name, text):
        Select(self.one(f'select[name="{name}"]')).select_by_visible_text(text)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def until(self, condition):
        WebDriverWait(self.browser, 20, 0.05).until(lambda _: condition())

    def fragment(self):
        return parse_qs(urlsplit(self.browser.current_url).fragment)

    def copied(self):
        """What the first Copy button puts on the real clipboard."""
        self.one(".copy").click()
        self.until(lambda: self.one(".copy").text == "Copied")
        self.one("#search").send_keys(Keys.CONTROL, "v")
        return self.one("#search").get_property("value")
