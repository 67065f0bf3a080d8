"""Takes a picture of a published page: python benchmarks/screenshot.py TABLE_DIR docs/page.png"""

import argparse
import functools
import http.server
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait


def chromium() -> webdriver.Chrome:
    """Headless, from PATH. Naming both programs keeps Selenium from downloading its own."""
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not browser or not driver:
        raise FileNotFoundError("chromium and chromedriver must be on PATH: apt-get install chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    # Chromium's sandbox refuses to start as root, which is what a CI container runs as.
    for flag in ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--hide-scrollbars"):
        options.add_argument(flag)
    # Nothing but this machine resolves, so the page cannot lean on the network and nor can the browser.
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument("--no-proxy-server")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@contextmanager
def served(folder: Path) -> Iterator[str]:
    """Serve the folder as any static server would, and yield its address."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def visit(browser: webdriver.Chrome, url: str) -> int:
    """Waits until the page has unpacked and drawn its table, and gives the milliseconds that that took."""
    browser.get("about:blank")
    browser.get(url)
    script = "return document.body.dataset.ready"
    return int(WebDriverWait(browser, 30, 0.02).until(lambda _: browser.execute_script(script)))


def resize(browser: webdriver.Chrome, width: int, height: int, scale: float = 1) -> None:
    metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="an output folder")
    parser.add_argument("picture", type=Path, help="the PNG file to write")
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--height", type=int, default=1200)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--view", default="", help="the page's URL after the #")
    args = parser.parse_args()
    page = args.table / "index.html"
    if not page.is_file():
        parser.error(f"{page} does not exist. Give a folder that `compat run` or `compat table` wrote.")
    # From disk, the install command would show the folder's path.
    with chromium() as browser, served(args.table) as address:
        resize(browser, args.width, args.height, args.scale)
        visit(browser, f"{address}#{args.view}")
        args.picture.write_bytes(browser.get_screenshot_as_png())


if __name__ == "__main__":
    main()
