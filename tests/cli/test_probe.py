"""`keepwarm probe`, against origins whose behaviour is known."""

import json
import re

import pytest
import yaml

from support import hang_up, raw, respond, run_cli, sequence, stall

BRIEFLY = ("--max-wait", "200ms")


def probe(*args, **options):
    result = run_cli("probe", *args, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def line(report, label):
    return re.search(f"^{label} +(.*)", report, re.MULTILINE)[1]


def pasted(report):
    return report.split("\n\n")[1]


def rule(report):
    [only] = yaml.safe_load(pasted(report))["upstreams"]
    return only


def seconds(duration):
    units = {"ms": 0.001, "s": 1, "m": 60}
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)(ms|s|m)", duration))


def test_times_the_hang_up_and_suggests_less(nginx):
    origin = nginx(directives="keepalive_timeout 1s;")
    result = run_cli("probe", origin.url)
    assert line(result.stdout, "Reuse") == "yes: 5 requests on one connection"
    assert line(result.stdout, "Hints") == "none"
    assert line(result.stdout, "Cold").count("ms") == line(result.stdout, "Warm").count("ms") == 1
    measured = float(re.fullmatch(r"the origin hung up after (.*) s",
                                  line(result.stdout, "Idle"))[1])
    assert measured == pytest.approx(1, abs=0.6)
    assert measured / 2 < seconds(rule(result.stdout)["idle_timeout"]) < measured
    assert "0 s of 130 s" in result.stderr
    assert {request.method for request in origin.served(6)} == {"HEAD"}


def test_printed_rule_works_as_pasted(tls_origin, ca, keepwarm):
    report = probe(*BRIEFLY, "--ca-file", ca.file, tls_origin.url)
    assert "TLS" in line(report, "Cold")
    assert line(report, "Idle") == "still open and answering after 0.2 s"
    assert keepwarm(pasted(report)).get(f"http://{tls_origin.authority}/").status == 200


def test_hint_is_shown_and_bounds_the_rule(origin):
    origin.default = respond(headers={"Keep-Alive": "timeout=5, max=100"})
    report = probe(*BRIEFLY, origin.url)
    assert line(report, "Hints") == "Keep-Alive: timeout=5, max=100"
    assert rule(report) == {"match": origin.authority, "idle_timeout": "4s"}


@pytest.mark.parametrize("step, verdict", [
    (respond(headers={"Connection": "close"}), "no: .* said that it would close"),
    (raw(b"HTTP/1.0 200 OK\r\n\r\n", close=True), "no: .* said that it would close"),
    (sequence(respond(), hang_up()), "no: .* without notice"),
    (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"), "unknown: .* stray bytes.*"),
])
def test_origin_that_does_not_reuse_is_not_waited_for(origin, step, verdict):
    origin.default = step
    report = probe(origin.url)
    assert re.fullmatch(verdict, line(report, "Reuse"))
    assert line(report, "Idle") == "not tested"
    assert "idle_timeout" not in rule(report)
    assert rule(report).get("max_requests") == (1 if "without notice" in verdict else None)


def test_unannounced_request_limit_is_not_taken_for_a_timeout(origin):
    origin.script(respond(), respond(), sequence(respond(), hang_up()))
    report = probe(*BRIEFLY, origin.url)
    assert rule(report)["max_requests"] == 3
    assert line(report, "Idle").startswith("still open")


def test_silent_drop_gets_a_validation_request(origin):
    origin.script(*[respond()] * 6, hang_up())
    report = probe(*BRIEFLY, origin.url + "it's?token=secret")
    assert line(report, "Idle").startswith("dropped in silence")
    assert rule(report)["validate_request"] == "HEAD /it's"
    assert "secret" not in report


def test_interim_responses_are_passed_over(origin):
    origin.default = raw(b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n")
    report = probe("--max-wait", "0", origin.url)
    assert line(report, "Answer").startswith("204")
    assert line(report, "Reuse").startswith("yes")


def test_file_gives_the_way_to_the_origin(tls_origin, ca, dns, tmp_path):
    dns.set("edge.example.test", "127.0.0.1")
    config = tmp_path / "keepwarm.yaml"
    config.write_text(json.dumps({"dns": {"servers": [dns.address]}, "upstreams": [{
        "match": "api.example.test", "name": "payments", "scheme": "https",
        "connect_to": f"edge.example.test:{tls_origin.port}", "tls": {"ca_file": ca.file}}]}))
    report = probe("-c", config, "--max-wait", "0.1", "http://user:secret@api.example.test?q")
    assert line(report, "Origin") == f"https://api.example.test:443 at {tls_origin.authority}"
    assert "'payments' already matches" in report and "secret" not in report
    first = tls_origin.requests[0]
    assert (first.target, first.host) == ("/?q", "api.example.test")
    assert first.connection.server_name == "api.example.test"


def test_it_goes_on_to_the_next_entry_of_connect_to(origin, free_port, tmp_path):
    config = tmp_path / "keepwarm.yaml"
    config.write_text(json.dumps({"upstreams": [
        {"match": "*", "connect_to": [f"127.0.0.1:{free_port()}", origin.authority]}]}))
    report = probe("-c", config, "--max-wait", "0", "http://api.example.test/")
    assert line(report, "Origin") == f"http://api.example.test:80 at {origin.authority}"


def test_proxy_variables_are_ignored(origin, free_port):
    probe("--max-wait", "0", origin.url, env={"http_proxy": f"http://127.0.0.1:{free_port()}"})
    assert origin.opened == 1


def test_untrusted_certificate_fails_unless_waived(tls_origin):
    result = run_cli("probe", tls_origin.url)
    assert result.returncode == 1 and "certificate" in result.stderr
    assert rule(probe("-k", "--max-wait", "0", tls_origin.url))["tls"] == {"verify": False}


def test_closed_port_is_named(free_port):
    port = free_port()
    result = run_cli("probe", f"http://127.0.0.1:{port}/")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"127.0.0.1:{port}: Connection refused" in result.stderr


@pytest.mark.parametrize("step, cause", [
    (hang_up(), "hung up before it answered"),
    (raw(b"SSH-2.0-OpenSSH\r\n\r\n"), "not valid HTTP"),
    (stall(), "no answer in time"),
])
def test_origin_that_gives_no_answer_is_a_failure(origin, tmp_path, step, cause):
    origin.default = step
    config = tmp_path / "keepwarm.yaml"
    config.write_text("defaults: {response_timeout: 1s}" if "time" in cause else "")
    result = run_cli("probe", "-c", config, origin.url)
    assert result.returncode == 1 and cause in result.stderr


def test_wrong_usage_sends_nothing(origin):
    for args in ([], [origin.authority], [origin.url + "a\r\nb: c"], [origin.url, origin.url],
                 ["--max-wait", "soon", origin.url]):
        assert run_cli("probe", *args).returncode == 2, args
    assert origin.opened == 0
