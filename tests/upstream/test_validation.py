"""Checking an idle connection by a round trip, for paths that drop it without a word."""

import signal
import subprocess

import pytest
from support import both_protocols, hang_up, respond, respond_chunked, stall, wait_until

ALWAYS = {"validate_request": "HEAD /health", "validate_after_inactivity": 0}
QUICKLY = {**ALWAYS, "validate_timeout": "200ms"}
PATIENTLY = {**ALWAYS, "validate_timeout": "10s"}


def seen(origin):
    return [(request.method, request.target) for request in origin.requests]


def fill_pool(proxy, origin, count):
    """Leaves `count` idle connections: each upload holds its own until all have one."""
    clients = [proxy.connect().send_request("POST", origin, {"Content-Length": 1})
               for _ in range(count)]
    wait_until(lambda: len(origin.requests) == count)
    assert {client.send("x").response().status for client in clients} == {200}
    proxy.wait_for(leased=0, available=count)
    origin.requests.clear()


@pytest.mark.parametrize("status", [200, 404, 503])
def test_any_response_passes_validation(origin, keepwarm, status):
    proxy = keepwarm({"defaults": PATIENTLY})
    origin.script(respond(), respond(status), respond(body=b"for the app"))
    assert [proxy.post(origin).text for _ in range(2)] == ["ok", "for the app"]
    assert seen(origin) == [("POST", "/"), ("HEAD", "/health"), ("POST", "/")]
    assert origin.requests[1].host == origin.authority
    assert (origin.opened, proxy.route(origin)["requests"]) == (1, 2)


def test_the_body_of_a_validation_never_reaches_the_app(origin, keepwarm):
    proxy = keepwarm({"defaults": {**PATIENTLY, "validate_request": "GET /health"}})
    origin.script(respond(), respond_chunked(b"all ", b"well"), respond(body=b"for the app"))
    assert [proxy.post(origin).text for _ in range(2)] == ["ok", "for the app"]
    assert origin.opened == 1


def test_a_reload_may_turn_validation_off_just_as_one_is_due(origin, keepwarm):
    proxy = keepwarm({"defaults": PATIENTLY})
    client = proxy.connect()
    assert client.get(origin).status == 200
    proxy.settle()
    proxy.configure({})
    with proxy.paused():
        client.send_request("GET", origin)
        proxy.process.send_signal(signal.SIGHUP)
    assert client.response().status == 200


def test_a_busy_connection_is_not_validated(origin, keepwarm):
    proxy = keepwarm({"defaults": {**PATIENTLY, "validate_after_inactivity": "30s"}})
    assert {proxy.get(origin).status for _ in range(5)} == {200}
    assert seen(origin) == [("GET", "/")] * 5


@pytest.mark.parametrize("answer", [hang_up(), respond(headers={"Connection": "close"})],
                         ids=["hangs up", "says close"])
def test_a_connection_that_ends_with_its_validation_is_replaced(origin, keepwarm, answer):
    proxy = keepwarm({"defaults": PATIENTLY})
    origin.script(respond(), answer)
    assert [proxy.post(origin).status for _ in range(2)] == [200, 200]
    assert [len(connection.requests) for connection in origin.connections] == [2, 1]


def test_one_silent_connection_condemns_its_older_siblings(origin, keepwarm):
    proxy = keepwarm({"defaults": QUICKLY})
    fill_pool(proxy, origin, 4)
    origin.default = lambda exchange: (
        stall() if exchange.request.method == "HEAD" else respond())(exchange)

    assert proxy.post(origin).status == 200
    wait_until(lambda: len(origin.requests) >= 2)
    assert sorted(seen(origin)) == [("HEAD", "/health"), ("POST", "/")]  # one wait, not four
    assert proxy.closed(origin) == {"validation_failed": 4}


def test_validations_that_end_their_connections_do_not_use_up_the_pool(origin, keepwarm):
    proxy = keepwarm({"defaults": PATIENTLY})
    fill_pool(proxy, origin, 4)
    origin.default = lambda exchange: respond(
        headers={"Connection": "close"} if exchange.request.method == "HEAD" else {})(exchange)

    assert proxy.post(origin).status == 200
    assert seen(origin) == [("HEAD", "/health"), ("POST", "/")]


def test_a_client_may_leave_during_validation(origin, keepwarm):
    proxy = keepwarm({"defaults": QUICKLY})
    origin.script(respond(), stall())
    assert proxy.get(origin).status == 200
    client = proxy.connect().send_request("GET", origin)
    wait_until(lambda: len(origin.requests) >= 2)
    client.reset()
    proxy.settle()
    assert proxy.post(origin).status == 200


@both_protocols
def test_a_middlebox_that_forgets_the_flow_costs_the_app_nothing(origin, relay, keepwarm):
    middlebox = relay(origin.port)
    rule = {"match": origin.authority, "connect_to": middlebox.authority}
    proxy = keepwarm({"defaults": QUICKLY, "upstreams": [rule]})
    assert proxy.post(origin).status == 200
    middlebox.forget_flows()
    assert proxy.post(origin).status == 200
    assert seen(origin) == [("POST", "/")] * 2
    assert proxy.closed(origin) == {"validation_failed": 1}


@pytest.fixture
def far_origin(two_hosts, make_origin):
    with two_hosts.on_other_host():
        return make_origin(host=two_hosts.OTHER)


def drop_packets(two_hosts, origin):
    """The other host's firewall drops all that arrives on the present connections."""
    ports = ", ".join(str(connection.sock.getpeername()[1]) for connection in origin.connections)
    rules = f"""table ip forgetful {{
        chain input {{ type filter hook input priority 0; tcp sport {{ {ports} }} drop; }}
    }}"""
    with two_hosts.on_other_host():
        subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)


def test_a_true_silent_drop_is_found_by_validation(two_hosts, far_origin, keepwarm):
    proxy = keepwarm({"defaults": QUICKLY})
    fill_pool(proxy, far_origin, 3)
    drop_packets(two_hosts, far_origin)
    assert proxy.post(far_origin).status == 200
    assert seen(far_origin) == [("POST", "/")]
    assert proxy.closed(far_origin) == {"validation_failed": 3}


def test_a_true_silent_drop_is_found_by_tcp_keepalive(two_hosts, far_origin, keepwarm):
    proxy = keepwarm({"defaults": {"tcp_keepalive": "1s"}})
    fill_pool(proxy, far_origin, 1)
    drop_packets(two_hosts, far_origin)
    proxy.wait_for(available=0)
    assert proxy.post(far_origin).status == 200


def test_a_write_into_a_silent_drop_fails_long_before_response_timeout(two_hosts, far_origin,
                                                                       keepwarm):
    proxy = keepwarm({"defaults": {"tcp_keepalive": "1s", "response_timeout": "5m"}})
    client = proxy.connect().send_request("POST", far_origin, {"Content-Length": 1})
    wait_until(lambda: far_origin.requests)
    drop_packets(two_hosts, far_origin)
    # Keepalive probes stop while data is unacknowledged, so this takes TCP_USER_TIMEOUT.
    assert client.send("x").response().status in (502, 504)
    assert len(far_origin.requests) == 1
