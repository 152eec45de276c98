"""The access log and wire_log, and what neither they nor the admin endpoint may ever show."""

import base64
import datetime
import json
import os
import resource
import signal
import subprocess

import pytest

from support import Gate, both_protocols, hang_up, respond, run_cli, wait_until
from support.metrics import Metrics
from support.upgrades import adopt_orphans, upgrade  # noqa: F401
from support.waiting import PATIENCE

LONG_PATH = "x" * 1000


@pytest.fixture
def access_log(tmp_path):
    return tmp_path / "access.log"


def entries(path, count):
    wait_until(lambda: path.exists() and path.read_text().count("\n") >= count)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(lines) == count
    return lines


def flood(proxy, origin, until):
    """Makes long log lines until the condition holds, and returns how many."""
    client = proxy.connect()
    for rounds in range(1, 40):
        assert {client.get(origin.url + LONG_PATH).status for _ in range(50)} == {200}
        if until():
            return 50 * rounds
    pytest.fail("no line was dropped")


def dropped(proxy, log):
    return proxy.stats()["log_lines_dropped"][log]


def test_only_a_valid_traceparent_gives_a_trace_id(origin, keepwarm, access_log):
    proxy = keepwarm({"log": {"access": access_log}})
    trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    usual = f"00-{trace}-{parent}-01"
    valid = [[usual], [f"01-{trace}-{parent}-00-more"]]
    invalid = [[usual, usual], [usual + "-more"], [usual + "-"], [usual[:-1]], [usual.upper()],
               ["ff" + usual[2:]], [f"00-{'0' * 32}-{parent}-01"], [f"00-{trace}-{'0' * 16}-01"],
               [f'00-{trace[:-2]} "-{parent}-01'], [""]]
    client = proxy.connect()
    for values in valid + invalid:
        client.get(origin, headers=[("TraceParent", value) for value in values])
    lines = entries(access_log, len(valid + invalid))
    assert [(line["trace_id"], line["path"]) for line in lines] == (
        [(trace, "/")] * len(valid) + [(None, "/")] * len(invalid))


def test_the_address_is_that_of_the_connection(origin, free_port, keepwarm, access_log):
    proxy = keepwarm({"log": {"access": access_log}})
    assert proxy.get(f"http://127.0.0.1:{free_port()}/").status == 502
    client = proxy.connect()
    assert client.tunnel(origin.authority).status == 200
    client.sock.sendall(b"\0")
    client.close()
    assert [line["address"] for line in entries(access_log, 2)] == [None, origin.authority]


@both_protocols
def test_a_line_tells_the_story_of_its_request(tls_origin, ca, dns, keepwarm, access_log):
    dns.set("api.example.test", "127.0.0.1")
    proxy = keepwarm({"log": {"access": access_log}, "defaults": {"tls": {"ca_file": ca.file}}})
    route = f"https://api.example.test:{tls_origin.port}"
    tls_origin.default = respond(201, b"created")
    client = proxy.connect()
    client.post(route + "/pay?card=1", b"12345")
    client.get(route + "/again")
    cold, warm = entries(access_log, 2)

    expected = {"client": "127.0.0.1:%d" % client.sock.getsockname()[1], "method": "POST",
                "route": route, "rule": "defaults", "path": "/pay", "status": 201, "error": None,
                "bytes_in": 5, "bytes_out": 7, "reused": False, "retried": False,
                "address": tls_origin.authority, "trace_id": None}
    assert {key: cold[key] for key in expected} == expected
    logged = datetime.datetime.fromisoformat(cold["time"])
    assert abs(datetime.datetime.now(datetime.timezone.utc) - logged).total_seconds() < 60
    opening = ["dns_ms", "connect_ms", "tls_ms"]
    assert 0 < sum(cold[key] for key in opening) <= cold["total_ms"]
    assert cold["tls_ms"] > 0 and 0 < cold["first_byte_ms"] <= cold["total_ms"]
    assert warm["reused"] and [warm[key] for key in opening] == [0, 0, 0]


def test_retries_failures_refusals_and_tunnels_are_logged(origin, keepwarm, access_log, free_port):
    proxy = keepwarm({"log": {"access": access_log}})
    origin.script(respond(), hang_up())
    for target in origin, origin, f"http://127.0.0.1:{free_port()}/":
        proxy.get(target)
    proxy.connect().send(b"nonsense\r\n\r\n").response()
    with proxy.connect() as tunnel:
        tunnel.tunnel(origin.authority)
        tunnel.get("/", headers={"Host": "inside"})
    _, retried, failed, refused, tunnelled = entries(access_log, 5)
    assert (retried["status"], retried["retried"]) == (200, True)
    assert (failed["status"], failed["error"], failed["first_byte_ms"]) == (
        502, "connection_refused", None)
    assert (refused["status"], refused["route"]) == (400, None)
    assert (tunnelled["method"], tunnelled["status"]) == ("CONNECT", 200)
    assert tunnelled["bytes_in"] > 0 and tunnelled["bytes_out"] > 0


def test_a_failure_says_where_the_time_went(keepwarm, access_log, black_hole, origin, dns):
    proxy = keepwarm({"log": {"access": access_log}, "defaults": {"connect_timeout": "200ms"}})
    dns.silent = True
    assert [proxy.get(url).status for url in ("http://api.example.test/", black_hole)] == [504] * 2
    gate = Gate()
    origin.script(gate.then(respond()))
    assert proxy.reload({"log": {"access": access_log}, "defaults": {
        "lease_timeout": "200ms", "max_per_route": 1}}).status == 200
    proxy.start_request("GET", origin)
    gate.wait_for()
    assert proxy.get(origin).status == 503
    for line, key in zip(entries(access_log, 3), ("dns_ms", "connect_ms", "wait_ms")):
        assert 200 <= line[key] <= line["total_ms"]
    gate.open()


def test_repeated_errors_are_counted_and_not_all_logged(proxy, free_port):
    dead, client = f"http://127.0.0.1:{free_port()}/", proxy.connect()
    assert {client.get(dead).status for _ in range(30)} == {502}
    proxy.stop()
    assert proxy.log().count("connection_refused") == 10
    assert "20 repeated messages suppressed" in proxy.log()


def test_repeats_of_one_route_hide_no_other_and_a_flood_of_routes_is_limited(proxy, free_port):
    ports, client = [free_port() for _ in range(25)], proxy.connect()
    for port in [ports[0]] * 15 + ports[1:]:
        assert client.get(f"http://127.0.0.1:{port}/").status == 502
    proxy.stop()
    assert f":{ports[1]}: connection_refused" in proxy.log()
    assert proxy.log().count("connection_refused") == 30


def test_a_change_of_state_is_logged_however_often_it_comes(proxy):
    for _ in range(12):
        assert proxy.reload({"defaults": {"ttl": "soon"}}).status == 400
        assert proxy.reload({}).status == 200
    proxy.stop()
    assert proxy.log().count("reload refused") == 12 and "suppressed" not in proxy.log()


def test_a_client_that_leaves_is_logged_as_499(origin, keepwarm, access_log):
    proxy = keepwarm({"log": {"access": access_log}})
    gate = Gate()
    origin.script(gate.then(respond()))
    client = proxy.connect().send_request("GET", origin)
    gate.wait_for()
    client.reset()
    assert entries(access_log, 1)[0]["status"] == 499


def test_hostile_text_stays_in_its_field(origin, keepwarm, access_log):
    name = 'a"b\\c é'
    proxy = keepwarm({"log": {"access": access_log},
                      "upstreams": [{"match": origin.authority, "name": name}]})
    assert proxy.get(origin.url + '","status":0\\\xff').status == 200
    [entry] = entries(access_log, 1)
    assert (entry["path"], entry["status"], entry["rule"]) == ('/","status":0\\%FF', 200, name)


def test_sigusr1_reopens_a_rotated_log(origin, keepwarm, access_log, tmp_path):
    proxy = keepwarm({"log": {"access": access_log}})
    proxy.get(origin.url + "before")
    entries(access_log, 1)
    rotated = access_log.rename(tmp_path / "rotated.log")
    proxy.process.send_signal(signal.SIGUSR1)
    wait_until(access_log.exists)
    proxy.get(origin.url + "after")
    assert [entries(path, 1)[0]["path"] for path in (rotated, access_log)] == ["/before", "/after"]


@pytest.mark.parametrize("event", ["stop", "upgrade", "SIGUSR1", "SIGHUP"])
def test_lines_that_wait_to_be_written_together_are_not_lost(origin, keepwarm, access_log,
                                                             tmp_path, event):
    proxy = keepwarm({"log": {"access": access_log}})
    paths = [f"/{number}" for number in range(20)]
    with proxy.connect() as client:
        assert {client.get(origin.url + path[1:]).status for path in paths} == {200}
    if event == "stop":
        assert proxy.stop() == 0
    elif event == "upgrade":
        assert upgrade(proxy).wait(PATIENCE) == 0
    else:
        access_log = access_log.rename(tmp_path / "rotated.log")
        proxy.process.send_signal(getattr(signal, event))
    assert [line["path"] for line in entries(access_log, len(paths))] == paths


def test_a_full_disk_drops_lines_and_counts_them(origin, keepwarm):
    proxy = keepwarm({"log": {"access": "/dev/full"}})
    assert [proxy.get(origin).status for _ in range(3)] == [200] * 3
    wait_until(lambda: dropped(proxy, "access") == 3)
    assert Metrics(proxy).value("log_lines_dropped_total", log="access") == 3


def test_logging_resumes_on_a_line_of_its_own_when_there_is_room(origin, keepwarm, access_log):
    proxy = keepwarm({"log": {"access": access_log}})
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (100, limits[1]))
    assert proxy.get(origin).status == 200
    wait_until(lambda: dropped(proxy, "access") == 1)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, limits)
    proxy.get(origin.url + "next")
    wait_until(lambda: access_log.read_text().endswith("}\n"))
    cut, whole = access_log.read_text().splitlines()
    assert (len(cut), json.loads(whole)["path"]) == (100, "/next")


def test_a_stalled_reader_costs_whole_lines_and_no_requests(origin, keepwarm, access_log, cleanup):
    os.mkfifo(access_log)
    reader = cleanup.enter_context(open(os.open(access_log, os.O_RDONLY | os.O_NONBLOCK), "rb", 0))
    proxy = keepwarm({"log": {"access": access_log}})
    sent = flood(proxy, origin, until=lambda: dropped(proxy, "access"))

    received = bytearray()

    def caught_up():
        received.extend(reader.read() or b"")
        return received.count(b"\n") + dropped(proxy, "access") == sent

    wait_until(caught_up)
    assert {json.loads(line)["status"] for line in received.splitlines()} == {200}


def test_a_stalled_standard_error_holds_nothing_up(origin, keepwarm):
    proxy = keepwarm({"log": {"access": "stderr"}, "defaults": {"wire_log": True}},
                     stderr=subprocess.PIPE)
    with proxy.process.stderr:
        flood(proxy, origin, until=lambda: dropped(proxy, "access") and dropped(proxy, "messages"))
        assert Metrics(proxy).value("log_lines_dropped_total", log="messages") > 0
        assert proxy.stop() == 0


@both_protocols
def test_wire_log_shows_the_heads_of_its_route_alone(make_origin, keepwarm):
    watched, other = make_origin(), make_origin()
    proxy = keepwarm({"upstreams": [{"match": watched.authority, "wire_log": True}]})
    watched.default = respond(body=b"private reply", headers={"X-Served-By": "caf\xe9"})
    proxy.get(other.url + "unseen")
    proxy.post(watched.url + "seen", b"private form", headers={"X-Order": "17"})
    wait_until(lambda: rf"{watched.route} < x-served-by: caf\xe9" in proxy.log().lower())
    log = proxy.log().lower()
    assert f"{watched.route} > x-order: 17" in log and "/seen" in log
    assert "unseen" not in log and "private" not in log


@both_protocols
def test_no_credential_is_shown_anywhere(make_origin, keepwarm, free_port, access_log):
    secret = "s3cr3t"
    origin, parent = make_origin(), make_origin(protocol="1.1")
    proxy = keepwarm({
        "log": {"access": access_log, "level": "debug"}, "defaults": {"wire_log": True},
        "upstreams": [
            {"match": "chained.test", "http_version": "1.1",
             "parent": "http://user:${PASSWORD}@" + parent.authority},
            {"match": "dead.test", "parent": f"http://user:{secret}@127.0.0.1:{free_port()}"}]},
        env={"PASSWORD": secret})
    origin.default = parent.default = respond(302, headers={
        "Set-Cookie": f"id={secret}", "Location": f"http://u:{secret}@a.test/?code={secret}"})
    headers = {name: secret for name in ("Authorization", "Proxy-Authorization", "Cookie",
                                         "X-Api-Key", "X-Amz-Security-Token")}
    for host in [origin.authority, "chained.test", "dead.test", "bad host"] * 3:
        proxy.get(f"http://user:{secret}@{host}/path?token={secret}#{secret}", headers=headers)
    proxy.connect().tunnel("dead.test:443")
    entries(access_log, 13)

    shown = [proxy.admin(path).text
             for path in ("/stats", "/metrics", "/connections", "/config", "/doctor")]
    assert "upstream_failing" in shown[-1] and parent.requests[0].header("Proxy-Authorization")
    shown.append(proxy.reload(f"defaults:\n  parent: socks://user:{secret}@host:x\n").text)
    assert proxy.stop() == 0
    assert "x-api-key: ***" in proxy.log().lower()
    for text in *shown, proxy.log(), access_log.read_text():
        assert secret not in text
        assert base64.b64encode(f"user:{secret}".encode()).decode() not in text


@pytest.mark.parametrize("name, cause", [
    ("missing/access.log", "No such file"), (".", "Is a directory"),
    ("keepwarm.yaml/access.log", "Not a directory"), ("access.log", None), ("stderr", None)])
def test_check_warns_of_an_access_log_that_could_not_be_opened(tmp_path, name, cause):
    (tmp_path / "keepwarm.yaml").write_text(f"log:\n  access: {name}\n")
    result = run_cli("check", "-c", tmp_path / "keepwarm.yaml")
    assert result.returncode == 0 and os.listdir(tmp_path) == ["keepwarm.yaml"]
    if cause:
        assert ":2:11: cannot open the access log" in result.stderr and cause in result.stderr
    else:
        assert result.stderr == ""
