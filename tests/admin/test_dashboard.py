"""The dashboard, in headless Chromium. It is slow to start, so a visit covers many things."""

import contextlib
import json
import re
import socket

import pytest

from support import Gate, in_background, respond, stays, wait_until
from support.browser import Browser
from support.clock import Clock
from support.units import in_unit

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


def check_hang(browser, proxy, origin, clock):
    gate = Gate()
    origin.script(*[gate.then(respond())] * 2)
    calls = [in_background(proxy.get, origin) for _ in range(5)]
    proxy.wait_for(pending=3)
    for _ in range(2):
        proxy.admin("/doctor")
        clock.skip(5)
    mentions(browser, ".finding", "The upstream hung")
    assert "raise" not in " ".join(browser.texts(".advice")).lower()
    mentions(browser, "#totals [data-field=wait]", "5 unanswered")
    assert re.fullmatch(r"[\d.]+ s|\d{3} ms", *browser.texts("#totals [data-field=response]"))
    assert height(browser, "#history path.bar.pending") > 30

    activate(browser, ".opener")
    shows(browser, ".holders b", "3", "2")
    shows(browser, ".figures [data-field=pending]", "3")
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
    shows(browser, ".holders li", "Not known")
    for _ in range(2):
        activate(browser, ".opener")
        assert stays(lambda: browser.texts("#status") == ["Unreachable"], seconds=0.1)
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
    activate(browser, ".route:nth-child(31) .opener")
    wait_until(lambda: browser.texts(".details .timeline"))
    activate(browser, "[data-sort=name] button")
    activate(browser, "[data-sort=name] button")
    assert browser.texts(".opener")[0] == "http://quiet99.served.test:80"


def check_far_rows_wait(browser):
    """Only the rows near the screen are drawn at a poll."""
    for _ in range(3):
        activate(browser, "#more-routes")
    row = "document.querySelector('.route:nth-child(300)')"
    leased = f"{row}.querySelector('[data-field=leased]').textContent"
    assert browser.evaluate(leased) == ""
    browser.evaluate(f"{row}.scrollIntoView()")
    wait_until(lambda: browser.evaluate(leased) == "0")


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


def check_headline_agrees(browser, proxy, origin, clock):
    """One failure is no finding, and neither is a slow call. Warnings don't hide an outage."""
    origin.script(respond(), respond(500))
    for _ in range(2):
        proxy.get(origin)
    browser.open(f"http://{proxy.admin_address}/")
    mentions(browser, "#verdict.warning", "50% of calls are failing")
    shows(browser, "#totals [data-field=failing]", "50%")

    origin.script(*[respond(500)] * 3)
    for calls, pause in (3, 0), (1, 30):
        for _ in range(calls):
            proxy.get(origin)
        proxy.admin("/doctor")
        clock.skip(pause)
    for _ in range(6):
        proxy.connect().tunnel(origin.authority)
    mentions(browser, "#verdict.recovered", "1 finding now")
    mentions(browser, "#verdict", f"The upstream answers with 5xx: {origin.route}")


def check_savings(browser, origin):
    """Of 6 requests and 6 tunnels, 5 requests were on the connection that the first one opened."""
    shows(browser, "#totals [data-field=reuse]", "41.6%")
    shows(browser, "#totals [data-field=handshakes]", "5 waits, 5 handshakes")
    assert re.fullmatch(r"[\d.]+ m?s", *browser.texts("#totals [data-field=saved]"))
    shows(browser, "#apps [data-field=pooled]", "0%", "100%")
    shows(browser, "#apps pre", f"sudo keepwarm add {origin.authority}")


def check_addresses(browser, proxy, origin):
    def is_open():
        return browser.texts(".opener[aria-expanded=true]")

    tunnelled = f"https://{origin.authority}"
    activate(browser, ".finding a")
    wait_until(lambda: is_open() == [tunnelled])
    activate(browser, ".event a")
    wait_until(lambda: is_open() == [origin.route])
    browser.evaluate("history.back()")
    wait_until(lambda: is_open() == [tunnelled])

    type_filter(browser, f"{tunnelled}/v1/orders?key=secret")
    shows(browser, ".opener", tunnelled)
    address = browser.evaluate("location.href")
    assert "secret" not in address
    browser.open("about:blank")
    browser.open(address)
    shows(browser, ".opener", tunnelled)
    assert is_open() == [tunnelled]


def check_holders(browser, proxy, origin, two_hosts):
    """They hold tunnels. The daemon knows a user and a unit only on its own host."""
    proxy.close_clients()
    with two_hosts.on_other_host():
        remote = proxy.connect((two_hosts.THIS, proxy.port))
    assert remote.tunnel("far.test:443").status == 200
    with in_unit("shop.service"):
        assert proxy.connect().tunnel("far.test:443").status == 200
        browser.open(f"http://{proxy.admin_address}/#route=https://far.test/any/path")
        mentions(browser, ".holders", "root · shop.service, tunnels")
    mentions(browser, ".holders", f"{two_hosts.OTHER}, tunnels")
    check_sense(browser)


def check_waits_and_handshakes_differ(browser, proxy, origin):
    for _ in range(3):
        proxy.wait_for(leased=0, available=1)
        proxy.get(origin)
    browser.open(f"http://{proxy.admin_address}/")
    shows(browser, "#totals [data-field=handshakes]", "3 waits, 0 handshakes")
    shows(browser, ".figures [data-field=available]", "1")


def check_ejected_backend(browser, keepwarm, origin, dns, port):
    dns.set("sick.test", "127.0.0.1")
    proxy = keepwarm({"upstreams": [
        {"match": "api.test", "connect_to": [f"sick.test:{port}", origin.authority]}]})
    assert proxy.get("http://api.test/").status == 200
    browser.open(f"http://{proxy.admin_address}/#route=http://api.test")
    mentions(browser, ".backends .critical", f"sick.test:{port} at 127.0.0.1:{port} ejected: ")
    mentions(browser, ".backends .critical", "refused")


def check_hung_route_leads(browser, keepwarm, origin, clock):
    proxy = keepwarm({"upstreams": [{"match": "*", "connect_to": origin.authority}]}, env=clock.env)
    for _ in range(5):
        proxy.get("http://busy.test/")
    gate = Gate()
    origin.script(gate.then(respond()))
    call = in_background(proxy.get, "http://hung.test/")
    gate.wait_for()
    clock.skip(3)
    browser.open(f"http://{proxy.admin_address}/")
    shows(browser, ".opener", "http://hung.test:80", "http://busy.test:80")
    mentions(browser, "#verdict", "1 call unanswered")
    gate.open()
    assert call.result().status == 200


def test_what_the_page_tells(two_hosts, origin, keepwarm, browser, tmp_path, dns, free_port):
    clock = Clock(tmp_path)
    with two_hosts.on_other_host():
        far = socket.create_server((two_hosts.OTHER, 0))
    config = {"listen": "0.0.0.0:${PORT}", "allow": ["127.0.0.1", two_hosts.OTHER],
              "state_dir": tmp_path / "state", "upstreams": [
                  {"match": "far.test", "connect_to": "%s:%d" % far.getsockname()}]}
    proxy = keepwarm(config, env=clock.env)
    with far:
        check_headline_agrees(browser, proxy, origin, clock)
        check_savings(browser, origin)
        check_addresses(browser, proxy, origin)
        check_holders(browser, proxy, origin, two_hosts)
    proxy.close_clients()
    for _ in range(2):
        assert proxy.stop() == 0
        proxy.start(config, env=clock.env)
    browser.open(f"http://{proxy.admin_address}/")
    mentions(browser, "#history .starts", "restarted")
    assert browser.texts("#history .starts span").count("restarted") == 1  # two would overlap
    assert height(browser, "#history path.status5") > 0
    check_sense(browser)

    check_waits_and_handshakes_differ(browser, keepwarm({"upstreams": [
        {"match": origin.authority, "min_idle": 1, "max_requests": 1}]}), origin)
    check_ejected_backend(browser, keepwarm, origin, dns, free_port())
    check_hung_route_leads(browser, keepwarm, origin, clock)
    assert browser.complaints == []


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
    check_hang(browser, proxy, origin, clock)
    check_hostile_names(browser, proxy)
    check_pause(browser, proxy, origin)
    check_restart(browser, proxy, origin, config, clock)
    check_500_routes(browser, proxy)
    check_far_rows_wait(browser)
    check_unconfirmed(browser, clock)

    assert browser.complaints == []
    homes = tuple(f"http://{daemon.admin_address}/" for daemon in (proxy, unused))
    assert browser.requested and all(url.startswith(homes) for url in browser.requested)
