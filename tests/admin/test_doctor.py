"""Each finding is provoked, and then cured, by its own advice where a setting is the cure.

A cured finding stays for ten more seconds. test_history.py covers that.
"""

import datetime
import json
import os
import pwd
import re
import shlex
import ssl
import time

import pytest
import yaml

from support import (Gate, both_protocols, hang_up, in_background, raw, respond, run_cli,
                     sequence, stall, wait_until)
from support.clock import Clock
from support.interception import LocalCa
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


def is_cured(proxy):
    """Whether the daemon's one finding has shown no sign since the reload."""
    [finding] = findings(proxy)
    return finding["evidence"].endswith("It has not been seen since the last reload.")


def repeat(proxy, target, times=10):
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


def test_no_traffic(origin, proxy, tmp_path):
    finding = only_finding(proxy, "no_traffic")
    assert finding["fix"] == {"listen": [f"127.0.0.1:{proxy.port}"]}
    command = finding["advice"].split("`")[1].replace("COMMAND", f"curl -s {origin.url}")
    assert run_cli(*shlex.split(command)[1:], env={"TMPDIR": str(tmp_path)}).stdout == "ok"
    assert findings(proxy) == []


def test_no_reuse(origin, proxy):
    origin.default = CLOSE
    repeat(proxy, origin)
    finding = only_finding(proxy, "no_reuse", origin)
    assert "10 were closed by the upstream, with Connection: close" in finding["evidence"]
    assert Metrics(proxy).value("findings", code="no_reuse") == 1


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
    repeat(proxy, origin, 1)  # replaces the connection that the old setting closed
    findings(proxy)
    proxy.admin("/reload", "POST")
    repeat(proxy, origin)
    assert is_cured(proxy)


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


def test_evictions_are_not_blamed_on_a_max_total_that_was_far_off(origin, keepwarm):
    proxy = keepwarm()
    burst(proxy, origin, 6, leased=6)()
    proxy.reload({"defaults": {"max_per_route": 1}})
    proxy.wait_closed(origin, evicted=5)
    proxy.reload()
    burst(proxy, origin, 6, leased=6)()
    finding = only_finding(proxy, "handshake_churn", origin)
    assert "[evicted]" in finding["evidence"]
    assert "max_total" not in finding["evidence"] + finding["advice"]


def test_stale_connections(origin, proxy):
    repeat(proxy, origin, 1)
    for method in "GET", "GET", "POST":
        origin.script(hang_up())
        proxy.request(method, origin, body=b"")
        proxy.settle()
    finding = only_finding(proxy, "stale_connections", origin)
    assert "2 requests were replayed, and 1 failed" in finding["evidence"]
    apply(proxy, finding)
    assert is_cured(proxy)


def test_one_write_that_crosses_a_close_is_a_finding_with_both_cures(origin, proxy):
    repeat(proxy, origin, 1)
    origin.script(hang_up())
    assert proxy.post(origin).status == 502
    finding = only_finding(proxy, "stale_connections", origin)
    assert "http_version" in finding["advice"]
    assert finding["fix"]["upstreams"][0].keys() == {"match", "max_requests", "min_idle"}


def test_stray_response(origin, keepwarm, tmp_path):
    clock = Clock(tmp_path)
    proxy = keepwarm(env=clock.env)
    origin.script(raw(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok" * 2))
    repeat(proxy, origin)
    findings(proxy)
    clock.skip(600)
    finding = only_finding(proxy, "stray_response", origin)
    assert finding["state"] == "active"

    assert proxy.admin(finding["advice"].split("`")[1].split()[1], "POST").status == 200
    findings(proxy)
    clock.skip(11)
    assert findings(proxy) == []


def test_no_reuse_does_not_blame_a_header_for_refused_bodies(origin, proxy):
    origin.default = respond(422)
    for _ in range(6):
        proxy.post(origin)
        proxy.wait_for(leased=0, available=0)
    evidence = only_finding(proxy, "no_reuse", origin)["evidence"]
    assert "body it may not have read" in evidence and "Connection: close" not in evidence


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
    apply(proxy, finding)
    assert is_cured(proxy)


def test_route_saturated_suggests_a_size_that_fits(origin, keepwarm):
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "max_per_route": 2}]})
    repeat(proxy, origin, 2)
    finish = burst(proxy, origin, 9, leased=2, pending=7)
    finding = only_finding(proxy, "route_saturated", origin)
    assert "7 pending now" in finding["evidence"] and "requests a second" in finding["evidence"]
    assert finding["fix"]["upstreams"][0]["max_per_route"] >= 9
    assert "held 2 of the 2 in use" in finding["evidence"]
    user = pwd.getpwuid(os.geteuid()).pw_name
    wait_until(lambda: f"User {user} " in findings(proxy)[0]["evidence"])

    apply(proxy, finding)
    proxy.wait_for(leased=9, pending=0)
    assert finish() == [200] * 9
    assert is_cured(proxy)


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
    assert is_cured(proxy)


def test_unpooled_tunnels(origin, keepwarm):
    proxy = keepwarm()
    for _ in range(3):
        assert proxy.connect().tunnel(origin.authority).status == 200
    finding = only_finding(proxy, "unpooled_tunnels", f"https://{origin.authority}")
    assert finding["fix"] == {"upstreams": [{"match": origin.authority, "intercept": True}]}


def test_one_tunnel_is_no_finding_but_its_host_is_listed(origin, proxy):
    assert proxy.connect().tunnel(origin.authority).status == 200
    [host] = proxy.admin_json("/doctor")["tunnelled"]
    assert (host["route"], host["tunnels"]) == (f"https://{origin.authority}", 1)
    assert host["would_save_seconds"] > 0
    result = proxy.cli("doctor")
    assert result.returncode == 0 and f"{host['route']}: 1 handshake, about" in result.stdout


def test_upstream_failing(free_port, proxy):
    port = free_port()
    route = f"http://127.0.0.1:{port}"
    assert repeat(proxy, route, 4) == {502}
    evidence = only_finding(proxy, "upstream_failing", route)["evidence"]
    assert "4 of the last 4 requests failed" in evidence and "connection_refused" in evidence


@both_protocols
def test_upstream_5xx(origin, proxy):
    origin.script(respond(200), respond(302), respond(404), *[respond(503)] * 4)
    repeat(proxy, origin, 7)
    assert "The latest was 503" in only_finding(proxy, "upstream_5xx", origin)["evidence"]
    expected = {"2xx": 1, "3xx": 1, "4xx": 1, "5xx": 4}
    assert proxy.route(origin)["responses"] == proxy.total()["responses"] == expected
    served = Metrics(proxy).series("responses_total", route=origin.route)
    assert [(list(labels.items())[-1], n) for labels, n in served] == [
        (("class", name), n) for name, n in expected.items()]
    titles, row = proxy.cli("stats").stdout.splitlines()[2:4]
    assert dict(zip(titles.split(), row.split()))["5XX"] == "4"


def test_rate_limited(origin, proxy):
    origin.script(*[respond(429), respond(429), respond(404), respond()] * 3)
    repeat(proxy, origin, 12)
    assert re.match(r"6 of the upstream's last 1\d ",
                    only_finding(proxy, "rate_limited", origin)["evidence"])
    assert Metrics(proxy).value("rate_limited_total") == 6
    assert sum(proxy.admin_json("/history")["total"]["429"]) == 6


def test_no_advice_raises_a_limit_against_a_hang(make_origin, keepwarm, tmp_path):
    clock = Clock(tmp_path)
    hung, impatient, starved = make_origin(), make_origin(), make_origin()
    proxy = keepwarm({"limits": {"max_total": 3}, "upstreams": [
        {"match": hung.authority, "max_per_route": 2},
        {"match": impatient.authority, "response_timeout": "100ms"}]}, env=clock.env)
    repeat(proxy, hung, 3)
    hung.default = impatient.default = starved.default = stall()
    assert repeat(proxy, impatient, 3) == {504}
    for origin in [hung] * 4 + [starved] * 2:
        proxy.start_request("GET", origin)

    def by_code(origin):
        return {each["code"]: each for each in findings(proxy) if each["route"] == origin.route}

    proxy.wait_for(leased=3, pending=3)
    for _ in range(3):
        findings(proxy)
        clock.skip(4)
    assert "answered none of 4 requests" in by_code(hung)["upstream_failing"]["evidence"]
    assert "route_saturated" in by_code(hung) and "total_saturated" in by_code(starved)
    for finding in findings(proxy):
        prose, fix = finding["advice"].split("\n\n")
        [rule] = yaml.safe_load(fix).pop("upstreams")
        assert "hangs" in prose and "limits" not in fix
        assert rule.items() - {("match", rule["match"])} <= {("response_timeout", "30s"),
                                                             ("wire_log", True)}
    assert by_code(impatient)["upstream_failing"]["advice"].endswith("wire_log: true")


@pytest.mark.parametrize("match", ["*.example.test", ["a.example.test", "b.example.test"]])
def test_advice_for_one_host_changes_no_other(tls_origin, ca, keepwarm, match):
    shared = {"match": match, "name": "shared", "scheme": "https", "max_requests": 1,
              "connect_to": tls_origin.authority, "tls": {"ca_file": ca.file}}
    proxy = keepwarm({"upstreams": [shared]})
    repeat(proxy, "http://a.example.test/")
    [own] = only_finding(proxy, "handshake_churn", "https://a.example.test:443")["fix"]["upstreams"]
    assert own["match"] == "a.example.test:80"

    assert proxy.reload({"upstreams": [own, shared]}).status == 200
    for host, connections in ("a", 1), ("b", 3):
        before = tls_origin.opened
        assert repeat(proxy, f"http://{host}.example.test/", 3) == {200}
        assert tls_origin.opened - before == connections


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
    assert proxy.cli("doctor", "--all").stdout.endswith("23 findings, of which 3 are not shown.\n")


def test_what_is_wrong_fits_one_screen(origin, keepwarm):
    proxy = keepwarm({"log": {"level": "error"}, "upstreams": [
        {"match": "*.served.test", "connect_to": origin.authority}]})
    for kind, step in ("busy", respond(500)), ("closing", CLOSE):
        origin.default = step
        for n in range(8):
            repeat(proxy, f"http://{kind}{n}.served.test/", 4)
    for n in range(8):
        repeat(proxy, f"http://unknown{n}.test/", 3)
        for _ in range(3):
            proxy.connect().tunnel(f"host{n}.served.test:443")
    report = proxy.cli("doctor").stdout
    assert len(report.splitlines()) <= 36, report
    assert [line.split(":")[0] for line in report.splitlines() if "(rule " in line] == [
        "upstream_failing", "upstream_5xx", "no_reuse", "unpooled_tunnels"]
    assert "http://unknown1.test:80" in report and "32 findings." in report and "--all" in report
    assert proxy.cli("doctor", "--all").stdout.count("  Since ") == 32


@pytest.mark.parametrize("days, severity", [(-1, "critical"), (10, "warning"), (90, None)])
def test_certificate_expiring(origin, ca, keepwarm, days, severity):
    end = datetime.datetime.now(datetime.timezone.utc).replace(microsecond=0)
    end += datetime.timedelta(days=days)
    cert, key = ca.issue("client.test", not_after=end)
    proxy = keepwarm({"upstreams": [
        {"match": "bank.test", "name": "bank", "tls": {"cert_file": cert, "key_file": key}}]})
    proxy.get(origin)
    assert [(each["code"], each["rule"], each["severity"], cert in each["evidence"])
            for each in findings(proxy)] == [
        ("certificate_expiring", "bank", severity, True)] * bool(severity)
    metrics = Metrics(proxy)
    assert metrics.value("client_cert_expiry_timestamp_seconds", rule="bank") == end.timestamp()
    assert metrics.value("findings", code="certificate_expiring") == bool(severity)


def test_a_ca_near_its_end_is_a_finding(origin, keepwarm, tmp_path):
    assert run_cli("ca", "init", "--dir", tmp_path / "ca", "--days", 5, "a.test").returncode == 0
    proxy = keepwarm({"ca": {"cert_file": tmp_path / "ca/ca.pem",
                             "key_file": tmp_path / "ca/ca.key"}})
    proxy.get(origin)
    assert "keepwarm ca init" in only_finding(proxy, "certificate_expiring")["advice"]


def test_the_command_prints_each_finding_and_exits_1(origin, proxy):
    origin.default = CLOSE
    repeat(proxy, origin)
    result = run_cli("doctor", "-c", proxy.config_file)
    assert result.returncode == 1
    assert result.stdout.startswith(f"no_reuse: {origin.route} (rule defaults)\n  The last 10 ")
    assert f'\n\n    upstreams:\n      - match: "{origin.authority}"\n' in result.stdout
    result = proxy.cli("doctor", "--json")
    assert (result.returncode, json.loads(result.stdout)) == (1, proxy.admin_json("/doctor"))


def test_certificate_rejected(tls_origin, ca, keepwarm, tmp_path):
    host = "api.example.test"
    proxy = keepwarm({"ca": LocalCa(tmp_path / "ca", host).section, "upstreams": [
        {"match": host, "intercept": True, "connect_to": tls_origin.authority,
         "tls": {"ca_file": ca.file}}]})
    client = proxy.connect()
    assert client.tunnel(f"{host}:443").status == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        ssl.create_default_context().wrap_socket(client.sock, server_hostname=host)
    proxy.wait_for(rejected_certificates=1)
    finding = only_finding(proxy, "certificate_rejected", f"https://{host}:443")
    assert "keepwarm ca trust" in finding["advice"]
    metrics = Metrics(proxy)
    assert metrics.value("rejected_certificates_total") == 1
    assert metrics.value("ca_expiry_timestamp_seconds") > time.time()


def test_advice_names_the_drop_in_that_has_the_rule(origin, keepwarm, tmp_path):
    drop_in = tmp_path / "shop.yaml"
    drop_in.write_text('upstreams:\n  - match: "*"\n')
    proxy = keepwarm({"include": drop_in})
    origin.default = respond(500)
    repeat(proxy, origin, 3)
    advice = only_finding(proxy, "upstream_5xx", origin)["advice"]
    assert f"# a new rule, above the one at line 2 in {drop_in}\n" in advice


def test_advice_for_a_parent_that_refuses_is_about_the_parent(make_origin, keepwarm):
    parent, origin = make_origin(), make_origin()
    parent.default = respond(407)
    config = {"defaults": {"parent": parent.route}}
    proxy = keepwarm(config)
    assert repeat(proxy, origin) == {502}
    finding = only_finding(proxy, "upstream_failing", origin)
    assert finding["advice"].startswith("Correct `parent`")
    apply(proxy, finding, config)
    assert repeat(proxy, origin) == {200}


def test_backend_ejected(make_origin, dns, keepwarm):
    well, sick = make_origin(), make_origin()
    well.default = respond(headers={"Connection": "close"})
    sick.default = respond(503, headers={"Connection": "close"})
    dns.set("sick.test", "127.0.0.1")
    names = [well.authority, f"sick.test:{sick.port}"]
    proxy = keepwarm({"upstreams": [{"match": "api.test", "connect_to": names}]})
    repeat(proxy, "http://api.test/", 20)
    [finding] = [each for each in findings(proxy) if each["code"] == "backend_ejected"]
    assert finding["evidence"].startswith(f"{sick.authority} ({names[1]}) failed 5 times in a row")
    assert "status 503" in finding["evidence"]
    assert proxy.route("http://api.test:80")["backends"] == [
        {"address": origin.authority, "leased": 0, "available": 0, "ejected": origin is sick,
         "name": name, "last_failure": "it answered with status 503" if origin is sick else None}
        for origin, name in zip((well, sick), names)]
    assert {labels["address"]: n for labels, n in Metrics(proxy).series("backend_ejected")} == {
        well.authority: 0, sick.authority: 1}
