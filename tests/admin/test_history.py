"""What the daemon remembers. The timing of findings is in tests/unit/test_finding_life.c."""

import datetime
import json
import socket

import pytest

from support import (Client, Gate, both_protocols, in_background, respond, stall, stays,
                     wait_until)
from support.clock import Clock
from support.metrics import Metrics

parse_time = datetime.datetime.fromisoformat


def history(proxy, query=""):
    return proxy.admin_json("/history" + query)


def series(proxy, origin):
    [row] = history(proxy, f"?route={origin.route}")["routes"]
    return row


def events(proxy):
    return {(event["code"], event["route"]): event for event in history(proxy)["events"]}


def crawl(proxy, hosts):
    """Sends a request to each host. None can be reached."""
    client = proxy.connect()
    for host in hosts:
        assert client.get(f"http://{host}.test/").status == 502


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


@pytest.fixture
def dead_end(keepwarm, free_port):
    """A daemon whose every route is refused at once."""
    return keepwarm({"log": {"level": "error"},
                     "upstreams": [{"match": "*", "connect_to": f"127.0.0.1:{free_port()}"}]})


def test_the_series_count_each_route_and_the_total(make_origin, free_port, proxy):
    origin, other = make_origin(), make_origin()
    origin.script(respond(200), respond(302), respond(404), respond(503))
    for target in [origin] * 4 + [other, f"http://127.0.0.1:{free_port()}/"]:
        proxy.get(target)
    expected = {"requests": 4, "reused": 3, "opened": 1, "errors": 0, "tunnels": 0,
                "2xx": 1, "3xx": 1, "4xx": 1, "5xx": 1}
    row = series(proxy, origin)
    assert {name: sum(row[name]) for name in expected} == expected
    assert (row["route"], row["rule"], row["available"][-1]) == (origin.route, "defaults", 1)

    report = history(proxy)
    assert (report["interval_seconds"], len(report["routes"]), report["events"]) == (10, 3, [])
    assert [sum(report["total"][name]) for name in ("requests", "2xx", "errors")] == [6, 2, 1]


@pytest.mark.parametrize("query", ["since=", "since=-1", "since=soon", "route=", "step=1"])
def test_a_bad_query_is_refused(proxy, query):
    assert proxy.admin(f"/history?{query}").status == 400
    assert proxy.admin("/stats?since=1").status == 400


def test_a_short_queue_leaves_its_peak_and_an_event(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    gate = Gate()
    origin.script(gate.then(respond()))
    calls = [in_background(proxy.get, origin) for _ in range(5)]
    proxy.wait_for(pending=4)
    assert stays(lambda: proxy.total()["pending"] == 4, seconds=0.03)
    gate.open()
    assert {call.result().status for call in calls} == {200}
    proxy.settle()
    assert max(series(proxy, origin)["pending"]) == max(history(proxy)["total"]["pending"]) == 4
    assert list(events(proxy)) == [("route_saturated", origin.route)]


def test_a_wait_that_begins_before_one_look_and_ends_before_the_next(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 3}})
    gate = Gate()
    origin.default = gate.then(respond())
    calls = [in_background(proxy.get, origin) for _ in range(4)]
    proxy.wait_for(leased=3, pending=1)
    proxy.admin("/doctor")
    assert stays(lambda: proxy.total()["pending"] == 1, seconds=0.26)
    gate.open()
    assert {call.result().status for call in calls} == {200}
    assert " 1 of " in events(proxy)["route_saturated", origin.route]["evidence"]


@both_protocols
def test_unfinished_and_failed_calls_count_in_the_times(origin, keepwarm):
    proxy = keepwarm({"defaults": {"response_timeout": "1s"}})
    proxy.get(origin)
    origin.default = stall()
    client = proxy.start_request("GET", origin)
    wait_until(lambda: (series(proxy, origin)["response_seconds"][-1] or 0) > 0.1)
    assert client.response().status == 504
    response = proxy.route(origin)["response"]
    assert response["count"] == 2 and response["seconds"] >= 1


def test_a_wait_that_ends_in_503_counts(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1, "lease_timeout": "200ms"}})
    origin.default = stall()
    proxy.start_request("GET", origin)
    proxy.wait_for(leased=1)
    assert proxy.get(origin).status == 503
    assert proxy.route(origin)["lease_wait"]["seconds"] >= 0.2


def test_findings_outlast_a_reload_and_end_as_events(make_origin, free_port, keepwarm, clock):
    proxy = keepwarm(env=clock.env)
    port = free_port()
    overloaded, closing, still_down = make_origin(), make_origin(), make_origin()
    overloaded.default = still_down.default = respond(503)
    closing.default = respond(headers={"Connection": "close"})
    for target in [f"http://127.0.0.1:{port}/", overloaded, closing, still_down] * 5:
        proxy.get(target)
    returned = make_origin(port=port)
    cured = {("upstream_failing", returned.route), ("upstream_5xx", overloaded.route),
             ("no_reuse", closing.route)}
    lasting = ("upstream_5xx", still_down.route)

    assert proxy.reload().status == 200
    before = events(proxy)
    assert before.keys() == cured | {lasting}
    assert {(event["state"], event["ended"]) for event in before.values()} == {("active", None)}

    overloaded.default = closing.default = respond()
    for origin in [returned, overloaded, closing] * 5:
        assert proxy.get(origin).status == 200
    assert len(proxy.admin_json("/doctor")["findings"]) == 4
    clock.skip(10)
    after = events(proxy)
    assert {key for key, event in after.items() if event["state"] == "ended"} == cured
    assert after[lasting] == before[lasting]
    for key in cured:
        began, ended = (parse_time(after[key][name]) for name in ("began", "ended"))
        assert after[key]["began"] == before[key]["began"] and began <= ended
    assert "5 of the last 5" in after["upstream_failing", returned.route]["evidence"]
    assert Metrics(proxy).value("findings", code="upstream_5xx") == 1

    present, past = proxy.cli("doctor").stdout.split("Recent events, in UTC:")
    assert still_down.route in present and overloaded.route not in present
    assert all(f"{code}: {route}" in past for code, route in cured)

    assert proxy.get(still_down).status == 503
    events(proxy)
    clock.skip(60)
    [finding] = proxy.admin_json("/doctor")["findings"]
    assert finding["state"] == events(proxy)[lasting]["state"] == "unconfirmed"
    assert events(proxy)[lasting]["ended"] is None
    assert Metrics(proxy).value("findings", code="upstream_5xx") == 0
    result = proxy.cli("doctor")
    assert result.returncode == 0 and "1 unconfirmed" in result.stdout

    assert proxy.get(still_down).status == 503
    assert proxy.cli("doctor").returncode == 1
    assert events(proxy)[lasting]["began"] == before[lasting]["began"]


def test_an_hour_is_kept_whether_or_not_anybody_looks(origin, keepwarm, clock):
    proxy = keepwarm(env=clock.env)

    def skip(seconds):
        """Wakes the daemon for its own look, but asks it nothing."""
        clock.skip(seconds)
        for _ in range(2):
            proxy.admin("/healthz")

    for calls in 1, 2, 3:
        for _ in range(calls):
            proxy.get(origin)
        skip(1200)
    for row in series(proxy, origin), history(proxy)["total"]:
        assert len(row["requests"]) == len(row["leased"]) == 361
        assert [n for n in row["requests"][100:] if n] == [2, 3]
        assert sum(row["leased"][100:]) == 2
    skip(100)
    report = history(proxy)
    assert sum(report["total"]["requests"]) == 5
    assert (parse_time(report["to"]) - parse_time(report["from"])).seconds in range(3600, 3611)
    later = history(proxy, f"?since={report['first_step'] + 200}")
    assert sum(later["routes"][0]["requests"]) == 3


def test_only_labelled_routes_have_series_and_only_1000_events_are_kept(dead_end):
    crawl(dead_end, [f"host{n}" for n in range(1010) for _ in range(3)])
    report = history(dead_end)
    labelled = {labels["route"] for labels, _ in Metrics(dead_end).series("requests_total")}
    assert {row["route"] for row in report["routes"]} == labelled - {"other"}
    assert [event["route"] for event in report["events"]] == [
        f"http://host{n}.test:80" for n in range(10, 1010)]
    assert sum(len(row["findings"]) for row in report["recent"]) == 1010


def test_traffic_and_trouble_take_the_labels_of_quiet_routes(origin, keepwarm):
    proxy = keepwarm({"upstreams": [{"match": "*.served.test", "connect_to": origin.authority}]})
    client = proxy.connect()
    for host in [f"quiet{n}.served" for n in range(220)] + ["busy.served"] * 20 + ["down"] * 3:
        client.get(f"http://{host}.test/")
    rows = {row["route"]: row for row in history(proxy)["routes"]}
    assert {"http://busy.served.test:80", "http://down.test:80"} <= rows.keys()
    counts = {labels["route"]: n for labels, n in Metrics(proxy).series("requests_total")}
    assert counts.keys() == rows.keys() | {"other"} and len(rows) == 200
    assert sum(counts.values()) == 243 and counts["http://busy.served.test:80"] == 20


def test_a_long_reply_suits_any_client_and_survives_one_that_leaves(dead_end):
    crawl(dead_end, [f"{'w' * 60}.{'w' * 60}.host{n}" for n in range(300)])
    with Client(dead_end.admin_port) as client:
        for method in "GET", "HEAD", "GET":
            assert client.request(method, "/history", {"Host": "localhost"}).status == 200

    for leaves in True, False:
        with socket.create_connection(("127.0.0.1", dead_end.admin_port)) as old:
            old.sendall(b"GET /history HTTP/1.0\r\n"
                        b"Host: localhost\r\nConnection: keep-alive\r\n\r\n")
            if not leaves:
                head, body = old.makefile("rb").read().split(b"\r\n\r\n")
                assert b"Content-Length" not in head and len(json.loads(body)["recent"]) == 300
