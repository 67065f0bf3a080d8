"""A published page, open in Chromium."""

from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.screenshot import served, visit
from compat.model.publishing import add_model
from compat.report.folder import publish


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

    def opened(self):
        """The id of the stack whose row is open."""
        return self.each("#stack[open] .facts a")[:1]

    @contextmanager
    def served(self):
        with served(self.folder) as address:
            self.visit(address)
            yield address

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

    def copied(self, within="main"):
        """What the first Copy button there puts on the real clipboard."""
        self.one(f"{within} .copy").click()
        self.until(lambda: self.one(f"{within} .copy").text == "Copied")
        self.press(Keys.ESCAPE)
        self.until(lambda: not self.each("dialog[open]"))
        self.one("#search").clear()
        self.one("#search").send_keys(Keys.CONTROL, "v")
        return self.one("#search").get_property("value")
