"""The admin endpoint's routes, and its guards and limits."""

import contextlib
import json
import resource
import signal
import socket

import pytest

from support import (Client, Gate, Truncated, both_protocols, in_background, respond, run_cli,
                     stays, wait_until)

PAGES = ["/", "/stats", "/metrics", "/healthz", "/connections", "/config", "/doctor",
         "/history"]


def connections(proxy, query=""):
    return proxy.admin_json("/connections" + query)["connections"]


def test_stats_count_each_route_and_the_total(make_origin, proxy):
    busy, quiet = make_origin(), make_origin()
    for origin in busy, busy, busy, quiet:
        proxy.get(origin)
    proxy.settle()
    expected = {"route": busy.route, "rule": "defaults", "leased": 0, "available": 1, "pending": 0,
                "max": 4096, "requests": 3, "opened": 1, "reused": 2, "retries": 0, "tunnels": 0,
                "tunnels_open": 0, "tls_resumed": 0, "streams": 0,
                "learned_idle_timeout_seconds": None}
    row = proxy.route(busy)
    assert {key: row[key] for key in expected} == expected
    assert (len(row["closed"]), row["errors"]["connection_refused"]) == (17, 0)
    assert (row["connect"]["count"], row["response"]["count"]) == (1, 3)
    assert 0 < row["response"]["seconds"] < 60
    total = {"available": 2, "max": 8192, "requests": 4, "opened": 2, "reused": 2}
    assert total.items() <= proxy.total().items()


def test_a_route_is_selected_by_any_url_of_it(make_origin, proxy):
    wanted, other = make_origin(), make_origin()
    proxy.get(wanted), proxy.get(other)
    for name in wanted.route, wanted.url.upper() + "path", wanted.route.replace("/", "%2F"):
        assert [row["route"] for row in proxy.admin_json(f"/stats?route={name}")["routes"]] == [
            wanted.route]
    assert proxy.admin_json("/stats?route=https://unknown.test")["routes"] == []


def test_limits_that_are_off_are_null(origin, keepwarm):
    proxy = keepwarm({"limits": {"max_total": "off"}, "defaults": {"max_per_route": "off"}})
    proxy.get(origin)
    assert (proxy.total()["max"], proxy.route(origin)["max"]) == (None, None)


@both_protocols
def test_connections_show_who_holds_each(origin, proxy, protocol):
    gate = Gate()
    origin.script(gate.then(respond()))
    client = proxy.connect().send_request("GET", origin)
    gate.wait_for()
    expected = {"route": origin.route, "address": origin.authority, "state": "leased",
                "protocol": f"HTTP/{protocol}", "requests": 1, "streams": int(protocol == "2"),
                "client": "127.0.0.1:%d" % client.sock.getsockname()[1]}
    [held] = connections(proxy)
    assert {key: held[key] for key in expected} == expected
    assert proxy.route(origin)["streams"] == proxy.total()["streams"] == expected["streams"]

    gate.open()
    client.response()
    proxy.settle()
    [idle] = connections(proxy, f"?route={origin.route}")
    assert (idle["state"], idle["client"], idle["held_seconds"]) == ("idle", None, None)
    assert idle["idle_seconds"] <= idle["age_seconds"]


def test_drain_closes_idle_connections_now_and_leased_ones_on_release(origin, proxy):
    gate = Gate()
    origin.script(gate.then(respond(body=b"whole")))
    slow = in_background(proxy.get, origin)
    gate.wait_for()
    proxy.get(origin)
    proxy.wait_for(leased=1, available=1)

    assert json.loads(proxy.admin("/drain", "POST").text) == {"routes": 1, "connections": 2}
    wait_until(lambda: origin.open_now == 1)
    assert [row["retiring"] for row in connections(proxy)] == [True]
    gate.open()
    assert slow.result().text == "whole"
    wait_until(lambda: proxy.closed(origin) == {"drained": 2})


def test_drain_of_one_route_leaves_the_others(make_origin, proxy):
    drained, kept = make_origin(), make_origin()
    proxy.get(drained), proxy.get(kept)
    proxy.settle()
    for query, status in [(f"rout={drained.route}", 400), ("route=", 400), ("route", 400),
                          ("route=http://unknown.test", 404), (f"route={drained.route}", 200)]:
        assert proxy.admin(f"/drain?{query}", "POST").status == status
    wait_until(lambda: proxy.closed(drained) == {"drained": 1})
    assert proxy.route(kept)["available"] == 1


def test_config_shows_the_settings_in_force(proxy):
    assert proxy.admin_json("/config")["defaults"]["max_per_route"] == 4096
    assert proxy.reload({"defaults": {"maxPerRoute": 7}}).status == 200
    refusal = proxy.reload({"defaults": {"max_per_rout": 9}})
    assert refusal.status == 400 and refusal.text.startswith(f"{proxy.config_file}:")
    assert proxy.admin_json("/config")["defaults"]["max_per_route"] == 7
    assert proxy.stats()["last_reload_refused"]


def test_ca_pem_is_the_certificate_alone(proxy, tmp_path):
    assert proxy.admin("/ca.pem").status == 404
    run_cli("ca", "init", "--dir", tmp_path / "ca", "api.example.test", check=True)
    files = {"key_file" if "PRIVATE" in path.read_text() else "cert_file": path
             for path in (tmp_path / "ca").iterdir()}
    assert proxy.reload({"ca": files}).status == 200
    assert proxy.admin("/ca.pem").text == files["cert_file"].read_text()


def test_requests_that_came_during_a_pause_are_answered(proxy, cleanup):
    with proxy.paused():
        clients = [cleanup.enter_context(Client(proxy.admin_port)) for _ in range(2)]
        for client in clients:
            client.send_request("POST", "/reload", {"Host": proxy.admin_address}, b"")
    assert [client.response().status for client in clients] == [200, 200]


def test_health_fails_and_reload_is_refused_while_draining(origin, proxy):
    gate = Gate()
    origin.script(gate.then(respond()))
    call = in_background(proxy.get, origin)
    gate.wait_for()
    proxy.process.send_signal(signal.SIGTERM)
    wait_until(lambda: proxy.admin("/healthz").status == 503)
    assert proxy.stats()["draining"]
    assert proxy.admin("/reload", "POST").status == 503
    gate.open()
    assert call.result().status == 200
    assert proxy.process.wait() == 0


def test_methods_and_unknown_pages(proxy):
    assert proxy.admin("/nothing").status == 404
    for method, path, allowed in [("GET", "/reload", "POST"), ("GET", "/drain", "POST"),
                                  ("POST", "/stats", "GET, HEAD"), ("DELETE", "/", "GET, HEAD"),
                                  ("OPTIONS", "/drain", "POST")]:
        response = proxy.admin(path, method)
        assert (response.status, response.header("Allow")) == (405, allowed)
    client = proxy.connect(proxy.admin_port)
    assert client.request("HEAD", "/healthz").header("Content-Length") == "3"
    assert client.request("GET", "/healthz").text == "ok\n"


def test_pipelined_requests_and_a_half_close_are_answered(proxy):
    client = proxy.connect(proxy.admin_port).send(b"GET /metrics HTTP/1.1\r\n\r\n" * 3)
    assert [client.response().status for _ in range(3)] == [200] * 3
    client.send_request("GET", "/stats", version="1.0").half_close()
    assert json.loads(client.response().text)["routes"] == []


def test_an_app_pointed_at_the_admin_address_is_told_so(proxy):
    for response in (proxy.connect(proxy.admin_port).get("http://api.example.test/stats"),
                     proxy.connect(proxy.admin_port).tunnel("api.example.test:443")):
        assert response.status == 403 and "admin address" in response.text


def test_a_foreign_host_is_refused(proxy):
    own = socket.gethostname()
    for host in "127.0.0.1", "localhost:1", "LOCALHOST.", "[::1]:3181", "192.0.2.1:80", own.upper():
        assert proxy.admin("/stats", headers={"Host": host}).status == 200, host
    for host in "page.test", "localhost.page.test", "127.0.0.1.page.test", f"{own}.page.test":
        assert {proxy.admin(path, headers={"Host": host}).status for path in PAGES} == {403}, host
        assert proxy.admin("/drain", "POST", {"Host": host}).status == 403


def test_a_cross_origin_post_is_refused(origin, proxy):
    proxy.get(origin)
    for headers in [{"Origin": "http://page.test"}, {"Origin": "null"},
                    {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "cross-site"},
                    {"Sec-Fetch-Site": "same-site"}]:
        for path in "/drain", "/reload":
            assert proxy.admin(path, "POST", headers).status == 403, headers
    assert proxy.closed(origin) == {}
    own = {"Origin": f"http://{proxy.admin_address}", "Sec-Fetch-Site": "same-origin"}
    assert proxy.admin("/drain", "POST", own).status == 200


def test_another_host_may_read_but_needs_allow_to_post(two_hosts, keepwarm, free_port):
    port = free_port()
    proxy = keepwarm({"admin": f"0.0.0.0:{port}"})

    def statuses():
        with two_hosts.on_other_host(), Client((two_hosts.THIS, port)) as client:
            return client.get("/metrics").status, client.post("/drain", b"").status

    assert statuses() == (200, 403)
    proxy.configure({"admin": f"0.0.0.0:{port}", "allow": [two_hosts.OTHER]})
    assert proxy.connect(port).post("/reload", b"").status == 200
    assert statuses() == (200, 200)


def test_a_unix_socket_takes_any_host(keepwarm, tmp_path_factory):
    path = tmp_path_factory.mktemp("sock") / "admin"
    proxy = keepwarm({"admin": f"unix:{path}"}, ready=path.exists)
    assert run_cli("reload", "-c", proxy.config_file).returncode == 0
    assert proxy.connect(path).get("/healthz", headers={"Host": "keepwarm"}).status == 200


@pytest.mark.parametrize("request_bytes", [
    b"GET /" + b"x" * 40_000 + b" HTTP/1.1\r\n\r\n",
    b"GET /stats HTTP/1.1\r\n" + b"Name: value\r\n" * 4000 + b"\r\n",
    b"POST /drain HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n",
    b"POST /drain HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b"0" * 100_000,
    b"\x16\x03\x01\x02\x00\x01\r\n\r\n",
], ids=["target", "head", "body", "chunk line", "not HTTP"])
def test_an_oversized_or_malformed_request_is_refused_at_once(proxy, request_bytes):
    client = proxy.connect(proxy.admin_port)
    client.sock.settimeout(8)  # less than the time limit, which would end it too
    with contextlib.suppress(ConnectionError, Truncated):
        assert client.send(request_bytes).response().status in (400, 413)
    assert client.is_closed_by_peer()
    assert proxy.admin("/healthz").status == 200


def test_a_request_that_dribbles_is_cut_off(keepwarm):
    proxy = keepwarm({"limits": {"client_head_timeout": "1s"}})
    client = proxy.connect(proxy.admin_port).send(b"GET /stats HTTP/1.1\r\nSlow: ")
    with pytest.raises(ConnectionError):
        wait_until(lambda: not client.send(b"x"), timeout=8)


def test_idle_connections_do_not_lock_out_a_health_check(proxy):
    before = proxy.descriptors()
    idle = [proxy.connect(proxy.admin_port) for _ in range(150)]
    assert proxy.admin("/healthz").status == 200
    assert proxy.descriptors() <= before + 65
    assert idle[0].is_closed_by_peer()


def test_out_of_descriptors_it_sheds_then_rests_then_recovers(origin, proxy):
    pid = proxy.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    proxy.get(origin)
    proxy.settle()
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        waiting = proxy.connect(proxy.admin_port).send_request("GET", "/healthz")
        wait_until(lambda: origin.open_now == 0)
        wait_until(lambda: "admin endpoint is out of file descriptors" in proxy.log())
        spent = proxy.cpu_seconds()
        assert stays(lambda: proxy.cpu_seconds() - spent < 0.15, seconds=0.6)
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert waiting.response().status == 200
