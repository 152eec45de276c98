"""Each finding is provoked, and then cured, by its own advice where a setting is the cure."""

import json

import pytest
import yaml

from support import (Gate, both_protocols, hang_up, in_background, respond, run_cli, sequence,
                     wait_until)
from support.metrics import Metrics

CLOSE = respond(headers={"Connection": "close"})


def findings(proxy):
    return proxy.admin_json("/doctor")["findings"]


def only_finding(proxy, code, route=None):
    """The daemon's one finding, with the YAML of its advice parsed as `fix`."""
    found = findings(proxy)
    assert [(each["code"], each["route"]) for each in found] == [
        (code, getattr(route, "route", route))], found
    return {**found[0], "fix": yaml.safe_load(found[0]["advice"].split("\n\n")[1])}


def apply(proxy, finding, config=None):
    response = proxy.reload({**(config or {}), **finding["fix"]})
    assert response.status == 200, response


def repeat(proxy, target, times=10):
    """Ten is what a ratio is judged by, so no sample of the counters can split them."""
    statuses = {proxy.get(target).status for _ in range(times)}
    proxy.settle()
    return statuses


def burst(proxy, origin, size, **reached):
    """Holds `size` requests until the totals are `reached`. Returns what lets them finish."""
    gate = Gate()
    origin.default = gate.then(respond())
    calls = [in_background(proxy.get, origin) for _ in range(size)]
    proxy.wait_for(**reached)

    def finish():
        gate.open()
        statuses = [call.result().status for call in calls]
        proxy.settle()
        return statuses
    return finish


@both_protocols
def test_a_healthy_daemon_has_no_findings(origin, proxy):
    burst(proxy, origin, 20, requests=20, pending=0)()
    assert findings(proxy) == []
    origin.script(respond(500), respond(404), hang_up())
    repeat(proxy, origin, 30)
    proxy.admin("/drain", "POST")
    repeat(proxy, origin)
    result = proxy.cli("doctor")
    assert (result.returncode, result.stdout) == (0, "No findings in the last minute.\n")


def test_bursts_that_only_grow_the_pool_are_not_churn(origin, keepwarm):
    proxy = keepwarm({"defaults": {"idle_timeout": "50ms"}})
    burst(proxy, origin, 12, leased=12)()
    proxy.wait_for(available=0)
    assert findings(proxy) == []


def test_no_traffic(origin, proxy):
    finding = only_finding(proxy, "no_traffic")
    assert "keepwarm exec" in finding["advice"]
    assert finding["fix"] == {"listen": [f"127.0.0.1:{proxy.port}"]}
    proxy.get(origin)
    assert findings(proxy) == []


def test_no_reuse_goes_soon_after_the_upstream_is_fixed(origin, proxy):
    origin.default = CLOSE
    repeat(proxy, origin)
    finding = only_finding(proxy, "no_reuse", origin)
    assert "10 were closed by the upstream, with Connection: close" in finding["evidence"]
    assert Metrics(proxy).value("findings", code="no_reuse") == 1

    origin.default = respond()
    wait_until(lambda: repeat(proxy, origin, 1) and not findings(proxy), timeout=30)


def test_no_reuse_by_an_upstream_that_hangs_up_unannounced(origin, keepwarm):
    proxy = keepwarm({"defaults": {"learn_idle_timeout": False}})
    origin.default = sequence(respond(), hang_up())
    for _ in range(6):
        proxy.get(origin)
        proxy.wait_for(leased=0, available=0)
    assert "without warning" in only_finding(proxy, "no_reuse", origin)["evidence"]


@pytest.mark.parametrize("setting, value", [("ttl", 0), ("max_requests", 2),
                                            ("idle_timeout", "1ms")])
def test_handshake_churn_names_the_setting(origin, keepwarm, setting, value):
    config = {"defaults": {setting: value}}
    proxy = keepwarm(config)
    for _ in range(12):
        proxy.get(origin)
        if setting == "idle_timeout":
            proxy.wait_for(leased=0, available=0)
    finding = only_finding(proxy, "handshake_churn", origin)
    assert setting in finding["evidence"] and setting in finding["fix"]["upstreams"][0]

    apply(proxy, finding, config)
    repeat(proxy, origin)
    assert findings(proxy) == []


def test_handshake_churn_by_the_upstreams_request_limit(nginx, proxy):
    origin = nginx(directives="keepalive_requests 2;")
    repeat(proxy, origin)
    assert "limit on requests" in only_finding(proxy, "handshake_churn", origin)["advice"]


def test_handshake_churn_between_routes_at_max_total(make_origin, keepwarm):
    proxy = keepwarm({"limits": {"max_total": 1}})
    for origin in [make_origin(), make_origin()] * 6:
        repeat(proxy, origin, 1)
    found = findings(proxy)
    assert [each["code"] for each in found] == ["handshake_churn"] * 2
    assert found[0]["advice"].endswith("limits:\n  max_total: 2")


def test_stale_connections(origin, proxy):
    repeat(proxy, origin, 1)
    for method in "GET", "GET", "POST":
        origin.script(hang_up())
        proxy.request(method, origin, body=b"")
        proxy.settle()
    finding = only_finding(proxy, "stale_connections", origin)
    assert "2 requests were replayed, and 1 failed" in finding["evidence"]
    apply(proxy, finding)
    assert findings(proxy) == []


def test_long_leases_name_the_client(origin, keepwarm):
    proxy = keepwarm({"defaults": {"lease_timeout": "200ms"}})
    gate = Gate()
    origin.script(gate.then(respond()))
    client = proxy.connect().send_request("GET", origin)
    gate.wait_for()
    wait_until(lambda: findings(proxy))
    finding = only_finding(proxy, "long_leases", origin)
    assert "client 127.0.0.1:%d" % client.sock.getsockname()[1] in finding["evidence"]
    gate.open()
    client.response()
    proxy.settle()
    assert findings(proxy) == []
    apply(proxy, finding)


def test_route_saturated_suggests_a_size_that_fits(origin, keepwarm):
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "max_per_route": 2}]})
    repeat(proxy, origin, 2)
    finish = burst(proxy, origin, 9, leased=2, pending=7)
    finding = only_finding(proxy, "route_saturated", origin)
    assert "7 pending now" in finding["evidence"] and "requests a second" in finding["evidence"]
    assert finding["fix"]["upstreams"][0]["max_per_route"] >= 9

    apply(proxy, finding)
    proxy.wait_for(leased=9, pending=0)
    assert finish() == [200] * 9
    assert findings(proxy) == []


def test_route_saturated_with_no_queue(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1, "max_pending": 0}})
    finish = burst(proxy, origin, 1, leased=1)
    assert {proxy.get(origin).status for _ in range(3)} == {503}
    finish()
    assert "3 got 503" in only_finding(proxy, "route_saturated", origin)["evidence"]


def test_total_saturated_names_the_route_that_fills_it(make_origin, keepwarm):
    proxy = keepwarm({"limits": {"max_total": 3}})
    hog, starved = make_origin(), make_origin()
    finish = burst(proxy, hog, 3, leased=3)
    blocked = in_background(proxy.get, starved)
    proxy.wait_for(pending=1)
    finding = only_finding(proxy, "total_saturated", starved)
    assert f"{hog.route} holds 3" in finding["evidence"]

    apply(proxy, finding)
    assert blocked.result().status == 200
    finish()
    assert findings(proxy) == []


def test_unpooled_tunnels(origin, keepwarm):
    proxy = keepwarm()
    for _ in range(3):
        assert proxy.connect().tunnel(origin.authority).status == 200
    finding = only_finding(proxy, "unpooled_tunnels", f"https://{origin.authority}")
    assert finding["fix"] == {"upstreams": [{"match": origin.authority, "intercept": True}]}


def test_upstream_failing_goes_when_the_upstream_returns(make_origin, free_port, proxy):
    port = free_port()
    route = f"http://127.0.0.1:{port}"
    assert repeat(proxy, route, 4) == {502}
    evidence = only_finding(proxy, "upstream_failing", route)["evidence"]
    assert "4 of the last 4 requests failed" in evidence and "connection_refused" in evidence
    repeat(proxy, make_origin(port=port), 1)
    assert findings(proxy) == []


def test_upstream_failing_behind_connect(free_port, proxy):
    authority = f"127.0.0.1:{free_port()}"
    assert {proxy.connect().tunnel(authority).status for _ in range(3)} == {502}
    only_finding(proxy, "upstream_failing", f"https://{authority}")


def test_upstream_failing_on_an_untrusted_certificate(tls_origin, proxy):
    repeat(proxy, tls_origin, 3)
    finding = only_finding(proxy, "upstream_failing", tls_origin)
    assert "ca_file" in finding["fix"]["upstreams"][0]["tls"]


def test_many_findings_of_one_code_are_counted_and_not_listed(proxy):
    for n in range(23):
        repeat(proxy, f"http://unknown{n}.test/", 3)
    report = proxy.admin_json("/doctor")
    assert (len(report["findings"]), report["omitted"]) == (20, 3)
    assert proxy.cli("doctor").stdout.endswith("23 findings, of which 3 are not shown.\n")


def test_the_command_prints_each_finding_and_exits_1(origin, proxy):
    origin.default = CLOSE
    repeat(proxy, origin)
    result = run_cli("doctor", "-c", proxy.config_file)
    assert result.returncode == 1
    assert result.stdout.startswith(f"no_reuse: {origin.route} (rule defaults)\n  The last 10 ")
    assert f'\n\n    upstreams:\n      - match: "{origin.authority}"\n' in result.stdout
    result = proxy.cli("doctor", "--json")
    assert (result.returncode, json.loads(result.stdout)) == (1, proxy.admin_json("/doctor"))
