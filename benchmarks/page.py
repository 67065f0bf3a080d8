"""Times publishing, and the page in Chromium, on invented tables and on the survey: python -m benchmarks.page"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.screenshot import chromium, resize, visit
from compat.cuda_facts import SHIPPED
from compat.model.publishing import add_model
from compat.report.folder import publish
from tests.report.tables import survey

SIZES = (36, 1_000, 10_000)
REPEATS = 5
IMPORT = "import time; t = time.process_time(); import compat.report.folder; print(time.process_time() - t)"
ACTIONS = {
    "filter by status": "#kinds button",
    "ask a question": "#examples button",
    "show more": "#more",
    "open a row": "#stacks .summary button",
}
# Reading a size makes the browser lay the page out, so that this is timed too.
CLICK = """
const start = performance.now();
document.querySelector(arguments[0]).click();
document.body.offsetHeight;
return performance.now() - start;
"""


def time_publishing(out: Path) -> None:
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(REPEATS)]
    print(f"imports: {statistics.median(imports):.3f} s of CPU")
    for size in SIZES:
        table = survey(size)
        add_model(table, lambda row: {})
        start = time.process_time()
        publish(table, out)
        seconds = time.process_time() - start
        megabytes = (out / "index.html").stat().st_size / 1e6
        print(f"publish {size:,} rows: {seconds:.3f} s of CPU; index.html is {megabytes:.2f} MB")


def time_page(out: Path) -> None:
    loads, clicks = [], {}
    with chromium() as browser:
        resize(browser, 1280, 900)
        for action, selector in ACTIONS.items():
            loads.append(visit(browser, (out / "index.html").as_uri()))
            clicks[action] = [browser.execute_script(CLICK, selector) for _ in range(REPEATS)]
    print(
        f"load {(out / 'index.html').stat().st_size / 1e6:.2f} MB: median {statistics.median(loads):.0f} ms"
    )
    for action, times in clicks.items():
        print(f"{action}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        time_publishing(Path(folder))
        time_page(Path(folder))
    print("The survey that ships:")
    time_page(SHIPPED[1])
