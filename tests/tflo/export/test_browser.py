"""The page in examples/browser, with its exported graph, in a real browser."""

import base64
import functools
import hashlib
import http.server
import shutil
import subprocess
import sys
import threading

import msgpack
import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.processes import CHECKOUT

# The page's clock stands still, also over a reload, until `elapse` moves it and runs the timer.
FAKE_CLOCK = """
    Date.now = () => 1_800_000_000_000 + Number(sessionStorage.elapsed ?? 0);
    const timers = [];
    window.setInterval = (callback) => timers.push(callback);
    window.elapse = (ms) => {
        sessionStorage.elapsed = Number(sessionStorage.elapsed ?? 0) + ms;
        for (const callback of timers) callback();
    };
"""
WORKER = """
    import { load } from "./out/index.mjs";
    const graph = await load();
    const push = (ts, action) => graph.push({ ts, action, target: "a", field: "Name" });
    const rows = [0, 100, 200].flatMap((ts) => push(ts, "click"));
    rows.push(...push(300, "edit"), ...graph.advance(20_000));
    postMessage(rows.map(({ ts, value }) => [ts, (value.rage_click ?? value.abandoned_form).name]));
"""
RAGE = "“Apply coupon” got 3 clicks in 200 ms."
ABANDONED = "“Contact form” was not sent. The last edit was in “Message”."


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class Page:
    """The example in the browser's tab."""

    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def wait_for_graph(self):
        WebDriverWait(self.browser, 30, 0.02).until(lambda _: not self.texts("#loading"))

    def reload(self):
        self.browser.refresh()
        self.wait_for_graph()

    def elapse(self, ms):
        self.run("elapse(arguments[0])", ms)

    def type(self, control, keys):
        self.browser.find_element(By.ID, control).send_keys(keys)

    def click(self, *controls, gap):
        for control in controls:
            self.browser.find_element(By.ID, control).click()
            self.elapse(gap)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def findings(self):
        return self.texts("#findings span")

    def snapshot(self):
        return base64.b64decode(self.run("return sessionStorage['tflo-example']"))


@pytest.fixture(scope="module")
def url(browser, tmp_path_factory):
    """Where a copy of the example is served. It needs the browser so that a skip comes first."""
    folder = tmp_path_factory.mktemp("site") / "browser"
    shutil.copytree(CHECKOUT / "examples/browser", folder, ignore=shutil.ignore_patterns("out"))
    (folder / "worker.js").write_text(WORKER)
    export = ["export", folder / "job.py", "-o", folder / "out"]
    subprocess.run([sys.executable, "-m", "tflo", *export], cwd=CHECKOUT, check=True)
    browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": FAKE_CLOCK})
    handler = functools.partial(QuietHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(browser, url):
    """The page with no saved state. Its console must stay empty."""
    browser.get(url)
    page = Page(browser)
    page.wait_for_graph()
    yield page
    page.run("sessionStorage.clear()")
    assert browser.get_log("browser") == []


def test_only_quick_clicks_on_one_button_are_rage_clicks(page):
    page.click("coupon", "coupon", "coupon", gap=600)
    page.elapse(1000)
    page.click("coupon", "track", "coupon", gap=100)
    assert page.findings() == []
    page.elapse(1000)
    page.click("coupon", "coupon", "coupon", gap=100)
    assert page.findings() == [RAGE]


def test_a_form_is_abandoned_ten_seconds_after_its_last_edit_unless_it_is_submitted(page):
    page.type("name", "A" + Keys.ENTER)
    page.elapse(60_000)
    page.type("name", "B")
    page.elapse(9000)
    page.type("message", "secret")
    assert b"secret" not in page.snapshot()
    page.elapse(9999)
    assert page.findings() == []
    page.elapse(1)
    assert page.findings() == [ABANDONED]


def test_an_open_attempt_and_the_findings_survive_a_reload(page):
    page.type("message", "x")
    page.elapse(6000)
    page.reload()
    assert page.findings() == page.texts(".notice") == []
    page.elapse(4000)
    assert page.findings() == [ABANDONED]
    page.reload()
    assert page.findings() == [ABANDONED]


def test_time_goes_on_after_the_clock_steps_back(page):
    page.type("message", "x")
    page.elapse(-3_600_000)
    page.reload()
    page.click("coupon", "coupon", "coupon", gap=600)
    assert page.findings() == []
    page.elapse(9000)
    assert page.findings() == [ABANDONED]


def test_a_snapshot_that_cannot_be_restored_is_reported_and_the_page_goes_on(page):
    # Changing the fingerprint, and the checksum to suit, saves compiling a second graph.
    body = msgpack.packb(msgpack.unpackb(page.snapshot()) | {"graph": "another"})[:-32]
    other = body + hashlib.sha256(body).digest()
    for snapshot, fault in [(page.snapshot()[:-1], "is damaged"), (other, "is of another graph")]:
        page.run(
            "sessionStorage['tflo-example'] = arguments[0]", base64.b64encode(snapshot).decode()
        )
        page.reload()
        [notice] = page.texts(".notice")
        assert fault in notice
        for _ in range(3):
            page.type("coupon", Keys.ENTER)
            page.elapse(100)
        assert page.findings() == [RAGE]


def test_the_module_gives_rows_in_a_worker(page):
    script = """
        const [done] = arguments;
        const worker = new Worker("worker.js", { type: "module" });
        worker.onmessage = ({ data }) => done(data);
        worker.onerror = ({ message }) => done(message ?? "The worker did not load.");
    """
    rows = page.browser.execute_async_script(script)
    assert rows == [[200, "rage_click"], [10_300, "abandoned_form"]]
