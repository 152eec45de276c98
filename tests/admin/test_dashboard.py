"""The dashboard, in headless Chromium. It is slow to start, so one visit covers everything."""

import contextlib
import json
import re

import pytest

from support import Gate, in_background, respond, stays, wait_until
from support.browser import Browser
from support.clock import Clock

HOSTILE_NAME = "<img src=x onerror=alert(1)>"
LONG_HOST = ".".join(["w" * 60] * 4) + ".test"
BACKGROUND = "getComputedStyle(document.body).backgroundColor"
FITS = "document.documentElement.scrollWidth <= innerWidth"
ENTER, LEFT, END = ("Enter", 13), ("ArrowLeft", 37), ("End", 35)
NONSENSE = re.compile(r"NaN|undefined|null|Infinity|\s-\d")


@pytest.fixture
def browser(two_hosts, cleanup, tmp_path, free_port):
    """On a private network: whatever its flags, Chromium probes for a route to the Internet."""
    return cleanup.enter_context(contextlib.closing(Browser(tmp_path / "chromium", free_port())))


def shows(browser, selector, *texts):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: browser.texts(selector) == list(texts))
    assert browser.texts(selector) == list(texts)


def mentions(browser, selector, text):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: text in " ".join(browser.texts(selector)), timeout=30)
    assert text in " ".join(browser.texts(selector))


def activate(browser, selector):
    """As somebody with only a keyboard does."""
    browser.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
    browser.press(*ENTER)


def type_filter(browser, text):
    browser.evaluate(f"""{{ const box = document.getElementById("filter");
        box.value = {json.dumps(text)}; box.dispatchEvent(new Event("input")); }}""")


def height(browser, selector):
    return browser.evaluate(f"document.querySelector({json.dumps(selector)}).getBBox().height")


def check_sense(browser):
    assert not NONSENSE.findall(browser.texts("body")[0])


def check_first_run(browser, proxy):
    browser.open(f"http://{proxy.admin_address}/")
    shows(browser, "#status", "Live")
    shows(browser, ".finding code.tag", "no_traffic")
    shows(browser, ".commands pre", f"keepwarm exec --admin {proxy.admin_address} -- COMMAND",
          f'eval "$(keepwarm env --admin {proxy.admin_address})"')
    mentions(browser, "#no-routes", "No routes yet")
    check_sense(browser)


def check_past_incident(browser, proxy, origin):
    browser.open(f"http://{proxy.admin_address}/")
    mentions(browser, "#verdict.recovered", origin.route)
    shows(browser, ".event code.tag", "upstream_5xx")
    mentions(browser, "#totals [data-field=failures]", "5 with 5xx")
    assert height(browser, "#history path.status5") > 0
    assert len(browser.texts("#history .span.ended")) == 1


def check_cursor(browser):
    """The outage is in the first step, which a key or a finger can reach."""
    when = "#history [data-field=when]"
    browser.evaluate("document.querySelector('#history .timeline').focus()")
    for _ in range(30):
        if browser.evaluate("document.activeElement.ariaValueText").count("5xx 0.5"):
            break
        browser.press(*LEFT)
    shows(browser, "#history .key.status5 b", "0.5")
    browser.press(*END)
    shows(browser, "#history .key.status5 b", "0")

    browser.tap("#history .plot", across=0.1)
    mentions(browser, when, "no data")
    activate(browser, "#now")
    mentions(browser, when, " to ")


def check_hang(browser, proxy, origin):
    gate = Gate()
    origin.script(*[gate.then(respond())] * 2)
    calls = [in_background(proxy.get, origin) for _ in range(5)]
    mentions(browser, ".finding", "The upstream hung")
    assert "raise" not in " ".join(browser.texts(".advice")).lower()
    mentions(browser, "#totals [data-field=wait]", "5 unanswered")
    assert re.fullmatch(r"[\d.]+ s|\d{3} ms", *browser.texts("#totals [data-field=response]"))
    assert height(browser, "#history path.bar.pending") > 30

    activate(browser, ".opener")
    shows(browser, ".holders b", "2")
    mentions(browser, ".backends", origin.authority)
    mentions(browser, ".settings .own", "max_per_route")
    check_sense(browser)
    gate.open()
    assert {call.result().status for call in calls} == {200}


def check_hostile_names(browser, proxy):
    proxy.get(f"http://{LONG_HOST}/")
    shows(browser, ".route [data-field=rule]", HOSTILE_NAME, "defaults")
    assert browser.texts(".opener")[1] == f"http://{LONG_HOST}:80"
    assert browser.evaluate("document.querySelectorAll('main img').length") == 0
    for width in 360, 800, 1280:
        browser.resize(width, 800)
        assert browser.evaluate(FITS)
    for wanted, rules in [("WWW", ["defaults"]), ("onerror", [HOSTILE_NAME]), ("nothing", []),
                          ("", [HOSTILE_NAME, "defaults"])]:
        type_filter(browser, wanted)
        shows(browser, ".route [data-field=rule]", *rules)


def check_pause(browser, proxy, origin):
    activate(browser, "#pause")
    shows(browser, "#status", "Paused")
    origin.script(respond(404))
    proxy.get(origin)
    assert stays(lambda: height(browser, "#history path.status4") == 0)
    activate(browser, "#pause")
    wait_until(lambda: height(browser, "#history path.status4") > 0)


def check_restart(browser, proxy, origin, config, clock):
    assert proxy.stop() == 0
    shows(browser, "#status", "Unreachable")
    proxy.start(config, env=clock.env)
    wait_until(lambda: proxy.get(origin) and "restarted" in browser.texts("#history .starts span"))
    mentions(browser, "#verdict", "The daemon restarted at")
    assert height(browser, "#history path.status5") > 0
    mentions(browser, "#events", "up to the restart")
    check_sense(browser)


def check_500_routes(browser, proxy):
    """The failing routes and the busy one come last, so they are past every cap."""
    activate(browser, ".opener[aria-expanded=true]")
    client = proxy.connect()
    for n in range(468):
        client.get(f"http://quiet{n}.served.test/")
    for host in [f"http://failing{n}.test/" for n in range(30)] * 3:
        client.get(host)
    client.get("http://busy.served.test/")
    shows(browser, "#routes-note", "15 of 500")
    activate(browser, "#more-routes")
    assert browser.evaluate("document.activeElement.id") == "more-routes"

    def busy_comes_next():
        for _ in range(10):
            client.get("http://busy.served.test/")
        return browser.texts(".opener")[30:31] == ["http://busy.served.test:80"]

    wait_until(busy_comes_next, timeout=30)
    assert browser.texts(".route .tag.critical") == ["upstream_failing"] * 30
    activate(browser, "[data-sort=name] button")
    activate(browser, "[data-sort=name] button")
    assert browser.texts(".opener")[0] == "http://quiet99.served.test:80"


def check_unconfirmed(browser, clock):
    clock.skip(61)
    mentions(browser, "#verdict.unconfirmed", "30 findings unconfirmed")
    mentions(browser, ".finding.unconfirmed", "last seen at")
    check_sense(browser)


def check_themes(browser):
    brightness = {}
    for scheme in "light", "dark":
        browser.prefer(scheme)
        brightness[scheme] = int(browser.evaluate(BACKGROUND)[len("rgb("):].split(",")[0])
    assert brightness["dark"] < 60 and brightness["light"] > 200


def test_dashboard(two_hosts, origin, keepwarm, browser, tmp_path):
    clock = Clock(tmp_path)
    config = {"log": {"level": "error"}, "upstreams": [
        {"match": origin.authority, "name": HOSTILE_NAME, "max_per_route": 2},
        {"match": "*.served.test", "connect_to": origin.authority}]}
    proxy, unused = keepwarm(config, env=clock.env), keepwarm()
    origin.script(*[respond(503)] * 5)
    for _ in range(5):
        proxy.get(origin)
    proxy.admin("/doctor")
    proxy.get(origin)
    proxy.admin("/doctor")
    clock.skip(120)

    check_first_run(browser, unused)
    check_themes(browser)
    check_past_incident(browser, proxy, origin)
    check_cursor(browser)
    check_hang(browser, proxy, origin)
    check_hostile_names(browser, proxy)
    check_pause(browser, proxy, origin)
    check_restart(browser, proxy, origin, config, clock)
    check_500_routes(browser, proxy)
    check_unconfirmed(browser, clock)

    assert browser.complaints == []
    homes = tuple(f"http://{daemon.admin_address}/" for daemon in (proxy, unused))
    assert browser.requested and all(url.startswith(homes) for url in browser.requested)
