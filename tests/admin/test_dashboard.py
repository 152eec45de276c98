"""The dashboard, in headless Chromium. It is slow to start, so one visit covers everything."""

import contextlib
import json

import pytest

from support import Gate, in_background, respond, wait_until
from support.browser import Browser

HOSTILE_NAME = "<img src=x onerror=alert(1)>"
LONG_HOST = ".".join(["w" * 60] * 4) + ".test"
BACKGROUND = "getComputedStyle(document.body).backgroundColor"
FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture
def browser(two_hosts, cleanup, tmp_path, free_port):
    """On a private network: whatever its flags, Chromium probes for a route to the Internet."""
    return cleanup.enter_context(contextlib.closing(Browser(tmp_path / "chromium", free_port())))


def shows(browser, selector, *texts):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: browser.texts(selector) == list(texts))
    assert browser.texts(selector) == list(texts)


def check_empty(browser):
    shows(browser, "#status", "Live")
    shows(browser, ".finding code", "no_traffic")
    [page] = browser.texts("body")
    assert "No routes yet" in page and "keepwarm env" in browser.texts(".command")
    assert not any(word in page for word in ("NaN", "undefined", "null", "Infinity"))


def check_live_pool(browser, proxy, origin):
    gate = Gate()
    origin.script(*[respond()] * 4, *[gate.then(respond())] * 2)
    for _ in range(4):
        proxy.get(origin)
    shows(browser, "#totals [data-field=reuse]", "75%")
    shows(browser, "#totals [data-field=saved]", "3")
    shows(browser, "#healthy", "No findings in the last minute.")

    calls = [in_background(proxy.get, origin) for _ in range(5)]
    shows(browser, ".key", "leased 2", "available 0", "pending 3", "max 2")
    assert "route_saturated" in browser.texts(".finding code")
    for series in "leased", "pending":
        assert browser.evaluate(f"document.querySelector('path.{series}').getBBox().height") > 50
    gate.open()
    assert {call.result().status for call in calls} == {200}
    proxy.settle()
    proxy.admin("/drain", "POST")
    shows(browser, ".closes li > *", "drained", "2", "")


def check_hostile_names(browser, proxy):
    assert proxy.get(f"http://{HOSTILE_NAME.replace(' ', '')}/").status == 400
    proxy.get(f"http://{LONG_HOST}/")
    shows(browser, ".route [data-field=rule]", HOSTILE_NAME, "defaults")
    assert browser.texts(".route h3")[1] == f"http://{LONG_HOST}:80"
    assert browser.evaluate("document.querySelectorAll('main img').length") == 0
    for width in 390, 1280:
        browser.resize(width, 800)
        assert browser.evaluate(FITS)


def check_filter(browser):
    for wanted, rules in [("WWW", ["defaults"]), ("onerror", [HOSTILE_NAME]), ("nothing", []),
                          ("", [HOSTILE_NAME, "defaults"])]:
        browser.evaluate(f"""{{ const box = document.getElementById("filter");
            box.value = {json.dumps(wanted)}; box.dispatchEvent(new Event("input")); }}""")
        shows(browser, ".route [data-field=rule]", *rules)


def check_long_lists(browser, proxy):
    for host in [f"http://unknown{n}.test/" for n in range(12)] * 3:
        proxy.get(host)
    shows(browser, "#routes-note", "12 of 14")
    assert len(browser.texts(".route")) == 12 and len(browser.texts(".finding")) == 3
    browser.evaluate("document.querySelectorAll('.more').forEach(button => button.click())")
    assert len(browser.texts(".route")) == 14
    wait_until(lambda: browser.texts(".finding code").count("upstream_failing") == 12)


def check_themes(browser):
    brightness = {}
    for scheme in "light", "dark":
        browser.prefer(scheme)
        brightness[scheme] = int(browser.evaluate(BACKGROUND)[len("rgb("):].split(",")[0])
    assert brightness["dark"] < 60 and brightness["light"] > 200


def test_dashboard(two_hosts, origin, keepwarm, browser):
    proxy = keepwarm({"upstreams": [
        {"match": origin.authority, "name": HOSTILE_NAME, "max_per_route": 2}]})
    home = f"http://{proxy.admin_address}/"
    browser.open(home)
    check_empty(browser)
    check_live_pool(browser, proxy, origin)
    check_hostile_names(browser, proxy)
    check_filter(browser)
    check_long_lists(browser, proxy)
    check_themes(browser)
    assert proxy.stop() == 0
    shows(browser, "#status", "Unreachable")

    assert browser.complaints == []
    assert browser.requested and all(url.startswith(home) for url in browser.requested)
