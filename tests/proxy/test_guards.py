"""Whom keepwarm refuses, and how long it waits for a client."""

import pytest

from support import Gate, Truncated, both_protocols, format_request, respond, stays, wait_until
from support.flow import MIB, Flood


def test_denied_host_is_refused_in_every_form(origin, keepwarm, dns):
    proxy = keepwarm({"upstreams": [{"match": ["127.0.0.1", "*.example.test"], "deny": True}]})
    responses = [proxy.get(origin), proxy.get("/", headers={"Host": origin.authority}),
                 proxy.connect().tunnel(origin.authority), proxy.get("https://A.B.Example.Test./")]
    assert {(each.status, each.error) for each in responses} == {(403, "http_request_denied")}
    assert "deny" in responses[0].text
    assert (origin.opened, dns.queries) == (0, [])


def test_deny_by_default_makes_an_allow_list(make_origin, keepwarm):
    listed, unlisted = make_origin(), make_origin()
    proxy = keepwarm({"defaults": {"deny": True},
                      "upstreams": [{"match": listed.authority, "deny": False}]})
    assert proxy.get(listed).status == 200
    assert proxy.get(unlisted, headers={"Host": listed.authority}).status == 403
    assert proxy.get(f"http://{listed.authority}@{unlisted.authority}/").status == 403
    assert unlisted.opened == 0


def test_allow_guards_every_tcp_listener_but_no_unix_socket(origin, keepwarm, free_port, tmp_path):
    general, own = free_port(), free_port()
    proxy = keepwarm({"allow": ["127.0.0.0/30"], "listen": [general, f"unix:{tmp_path}/s"],
                      "upstreams": [{"match": origin.authority, "listen": own}]})
    for port in (general, own):
        assert proxy.connect(port, source="127.0.0.4").get(origin).status == 403
    assert origin.opened == 0
    assert proxy.connect(general, source="127.0.0.3").get(origin).status == 200
    assert proxy.connect(tmp_path / "s").get(origin).status == 200


def test_local_client_may_connect_to_any_port(origin, keepwarm):
    assert keepwarm({"connect_ports": [443]}).connect().tunnel(origin.authority).status == 200


def test_max_clients_refuses_the_next_until_one_leaves(origin, keepwarm):
    proxy = keepwarm({"limits": {"max_clients": 2}})
    first, tunnel = proxy.connect(), proxy.connect()
    assert first.get(origin).status == tunnel.tunnel(origin.authority).status == 200

    with proxy.start_request("GET", origin.url + "third") as third:
        assert third.response().status == 503
    assert (len(origin.requests), proxy.stats()["clients"]) == (1, 2)
    assert first.get(origin).status == 200
    tunnel.close()
    wait_until(lambda: proxy.outcome("GET", origin) == 200)


def test_head_that_dribbles_in_gets_408(origin, keepwarm):
    client = keepwarm({"limits": {"client_head_timeout": "200ms"}}).connect()
    client.send(f"GET {origin.url} HTTP/1.1\r\nX-Slow: ")
    wait_until(lambda: client.has_input() or not client.send("a"))
    response = client.response()
    assert response.status == 408
    assert "client_head_timeout" in response.text
    assert client.read_to_end() == b""


def test_client_that_never_speaks_is_dropped(keepwarm):
    client = keepwarm({"limits": {"client_head_timeout": "200ms"}}).connect()
    assert client.read_to_end() == b""


def test_idle_client_is_closed_in_silence(origin, keepwarm):
    proxy = keepwarm({"limits": {"client_idle_timeout": "200ms"}})
    client = proxy.connect()
    client.get(origin)
    assert client.read_to_end() == b""
    assert proxy.total()["available"] == 1


def test_client_timeouts_spare_a_client_that_waits_for_the_origin(origin, keepwarm):
    gate = Gate()
    origin.script(gate.then(respond()))
    proxy = keepwarm({"limits": {f"client_{phase}_timeout": "300ms"
                                 for phase in ("head", "idle", "stall")}})
    client = proxy.connect().send(format_request("GET", origin) * 2)
    assert stays(lambda: not client.has_input(), seconds=0.6)
    gate.open()
    assert [client.response().status for _ in range(2)] == [200, 200]


@both_protocols
def test_stalled_upload_gets_408_and_frees_its_place(origin, keepwarm):
    proxy = keepwarm({"limits": {"client_stall_timeout": "200ms"}})
    response = proxy.post(origin, "half", headers={"Content-Length": 100})
    assert response.status == 408
    assert "client_stall_timeout" in response.text
    proxy.settle()


@both_protocols
def test_stalled_download_is_dropped_and_frees_its_place(origin, keepwarm):
    origin.script(Flood(64 * MIB))
    proxy = keepwarm({"limits": {"client_stall_timeout": "200ms"}})
    client = proxy.start_request("GET", origin)
    proxy.wait_for(requests=1, leased=0, pending=0)
    with pytest.raises(Truncated):
        client.response()


def test_client_that_ignores_the_close_does_not_stay_forever(origin, proxy):
    proxy.connect().get(origin, headers={"Connection": "close"})
    proxy.connect().send("nonsense\r\n\r\n").response()
    wait_until(lambda: proxy.stats()["clients"] == 0)


@pytest.mark.parametrize("via", [False, True])
def test_request_that_loops_back_is_refused_at_once(keepwarm, dns, via):
    dns.set("self.test", "127.0.0.1")
    proxy = keepwarm({"via": via})
    for host in ("127.0.0.1", "self.test", "localhost", "[::ffff:127.0.0.1]"):
        own = f"{host}:{proxy.port}"
        responses = [proxy.get(f"http://{own}/"), proxy.get("/", headers={"Host": own}),
                     proxy.connect().tunnel(own)]
        assert [each.error for each in responses] == ["proxy_loop_detected"] * 3, host
    assert proxy.total()["opened"] == 0


def test_rule_that_leads_to_its_own_port_is_a_loop(keepwarm, free_port):
    port = free_port()
    proxy = keepwarm({"dns": {"hosts": {"api.example.test": "127.0.0.1"}},
                      "upstreams": [{"match": f"api.example.test:{port}", "listen": port}]})
    assert proxy.connect(port).get("/", headers={"Host": "x"}).error == "proxy_loop_detected"


def test_two_daemons_in_a_row_are_no_loop(origin, keepwarm):
    second = keepwarm({"via": True})
    first = keepwarm({"via": True, "upstreams": [
        {"match": origin.authority, "connect_to": f"127.0.0.1:{second.port}"}]})
    assert first.get(origin).status == 200
    assert origin.requests[0].header("Via").count("keepwarm") == 2


def test_loop_through_two_daemons_is_caught_by_via(keepwarm, free_port):
    ports = [free_port(), free_port()]
    daemons = [keepwarm({"via": True, "listen": own, "defaults": {"max_per_route": 2},
                         "upstreams": [{"match": "*", "connect_to": f"127.0.0.1:{other}"}]})
               for own, other in (ports, ports[::-1])]
    assert daemons[0].connect(ports[0]).get("http://loop.test/").error == "proxy_loop_detected"
