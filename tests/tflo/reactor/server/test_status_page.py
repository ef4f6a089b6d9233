"""The status page of a real server, in a real browser."""

from selenium.webdriver.common.by import By

from tests.tflo.reactor.server.servers import APP, Server, eventually

MARKUP = '"><img src=x onerror="document.title=1"><script>document.title=1</script>{{ 7 * 7 }}'


def text(browser, selector="main"):
    """An element's text, read in one step since a refresh may replace the element."""
    script = "return document.querySelector(arguments[0])?.innerText ?? ''"
    return browser.execute_script(script, selector)


def log_in(browser, server):
    browser.get(server.url.replace("://", f"://anyone:{server.read_token}@") + "/status")


def look_up(browser, key):
    field = browser.find_element(By.ID, "key")
    field.clear()
    field.send_keys(key + "\n")


def test_an_operator_watches_a_server_until_it_stops(browser, tmp_path):
    with Server(tmp_path, app=APP) as server:
        server.post("accumulators/quotes/inject", {"symbol": MARKUP, "bid": 41.5})
        server.post(
            "reactors/echo/fire", {"mode": "fire_with", "inputs": {"events": {"fail": MARKUP}}}
        )
        server.post("reactors/batches/pause")
        log_in(browser, server)
        assert "keyed Live" in text(browser)
        assert "batches Live Paused" in text(browser)
        assert MARKUP in text(browser, ".letters")
        assert MARKUP in text(browser, ".fires")

        look_up(browser, MARKUP)
        eventually(lambda: "41.5" in text(browser, "#lookup"))
        assert browser.find_element(By.ID, "key").get_property("value") == MARKUP
        assert browser.title == "tflo status"
        assert not browser.find_elements(By.CSS_SELECTOR, "img, main script")

        browser.find_element(By.ID, "key").send_keys(" half typed")
        server.post("accumulators/events/inject", "news since the page was loaded")
        eventually(lambda: "news since the page was loaded" in text(browser))
        assert browser.find_element(By.ID, "key").get_property("value").endswith("half typed")

        loaded = browser.execute_script("return performance.getEntriesByType('resource')")
        assert {each["name"].partition("?")[0] for each in loaded} == {server.url + "/status"}
        assert browser.get_log("browser") == []
        assert not browser.find_element(By.ID, "stale").is_displayed()
    eventually(browser.find_element(By.ID, "stale").is_displayed)
