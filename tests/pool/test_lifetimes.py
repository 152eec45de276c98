"""When an upstream connection ends, and the reason that is counted for it."""

import time

import pytest

from support import (Gate, both_protocols, format_request, raw, reset, respond, respond_chunked,
                     stays, wait_until)


def back_to_back(proxy, origin, count):
    """Pipelines POSTs, so that the connection is never idle for long between them."""
    client = proxy.connect().send(format_request("POST", origin, body=b"data") * count)
    return [client.response().status for _ in range(count)]


def requests_per_connection(origin):
    return [len(connection.requests) for connection in origin.connections]


@both_protocols
@pytest.mark.parametrize("setting, reason", [("ttl", "ttl"), ("idle_timeout", "idle")])
def test_connection_expires_on_time_with_no_traffic(origin, keepwarm, setting, reason):
    proxy = keepwarm({"defaults": {setting: "400ms"}})
    start = time.monotonic()
    assert proxy.get(origin).status == 200
    wait_until(lambda: origin.open_now == 0)
    assert time.monotonic() - start >= 0.35
    assert proxy.closed(origin) == {reason: 1}


@both_protocols
def test_expiry_never_interrupts_a_request(origin, keepwarm):
    gate = Gate()
    origin.script(respond_chunked(b"slow ", gate, b"answer"))
    proxy = keepwarm({"defaults": {"ttl": "100ms", "idle_timeout": "50ms"}})
    client = proxy.start_request("GET", origin)
    gate.wait_for()
    assert stays(lambda: origin.open_now == 1, seconds=0.3)
    gate.open()
    assert client.response().text == "slow answer"
    proxy.wait_closed(origin, ttl=1)


@both_protocols
def test_steady_traffic_outlives_the_ttl_without_an_error(origin, keepwarm):
    proxy = keepwarm({"defaults": {"ttl": "100ms", "retry": "never"}})
    wait_until(lambda: proxy.post(origin).status != 200 or origin.opened >= 3)
    assert not any(proxy.route(origin)["errors"].values())
    assert set(proxy.closed(origin)) == {"ttl"}


@both_protocols
def test_ttl_zero_never_reuses(origin, keepwarm):
    proxy = keepwarm({"defaults": {"ttl": 0}})
    assert back_to_back(proxy, origin, 3) == [200] * 3
    assert requests_per_connection(origin) == [1, 1, 1]
    proxy.wait_closed(origin, ttl=3)


@both_protocols
def test_max_requests_retires_a_connection(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_requests": 3}})
    assert back_to_back(proxy, origin, 7) == [200] * 7
    assert requests_per_connection(origin) == [3, 3, 1]
    proxy.wait_closed(origin, max_requests=2)


@both_protocols
def test_validating_every_lease_keeps_a_healthy_connection(origin, keepwarm):
    proxy = keepwarm({"defaults": {"validate_after_inactivity": 0}})
    assert [proxy.post(origin).status for _ in range(3)] == [200] * 3
    assert requests_per_connection(origin) == [3]


@both_protocols
@pytest.mark.parametrize("ending", ["hang_up", "reset"])
def test_idle_connections_that_the_origin_ends_are_noticed(make_origin, proxy, ending):
    origin, gate = make_origin(max_streams=1), Gate()
    origin.default = gate.then(respond())
    descriptors = proxy.descriptors()
    clients = [proxy.start_request("GET", origin) for _ in range(5)]
    gate.wait_for(5)
    gate.open()
    for client in clients:
        with client:
            assert client.response().status == 200
    proxy.wait_for(available=5)

    for connection in origin.connections:
        getattr(connection, ending)()
    wait_until(lambda: proxy.descriptors() <= descriptors)
    assert (proxy.total()["available"], proxy.closed(origin)) == (0, {"upstream_closed": 5})
    assert proxy.post(origin).status == 200


@both_protocols
def test_reset_that_comes_with_the_response_is_noticed(origin, proxy):
    gate = Gate()
    origin.script(gate.then(respond(), reset()))
    client = proxy.start_request("GET", origin)
    gate.wait_for()
    with proxy.paused():
        gate.open()
        wait_until(lambda: origin.connections[0].closed)
    assert client.response().status == 200
    proxy.wait_closed(origin, upstream_closed=1)


def test_unasked_408_on_an_idle_connection_reaches_nobody(origin, proxy):
    proxy.get(origin)
    origin.connections[0].send("HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n")
    proxy.wait_for(available=0)
    assert proxy.post(origin).status == 200


@pytest.mark.parametrize("head, reused", [
    ("HTTP/1.1 200 OK\r\nConnection: close", False),
    ("HTTP/1.1 200 OK\r\nConnection: Keep-Alive\r\nConnection: x, CLOSE", False),
    ("HTTP/1.0 200 OK", False),
    ("HTTP/1.0 200 OK\r\nConnection: Keep-Alive", True),
    ("HTTP/1.1 200 OK\r\nConnection: closed-captions", True),
    ("HTTP/1.1 200 OK\r\nKeep-Alive: timeout=soon, max=", True),
    ("HTTP/1.1 200 OK\r\nKeep-Alive: timeout=99999999999999999999", True),
    ("HTTP/1.1 503 Busy", True),
])
def test_response_decides_whether_its_connection_is_reused(origin, proxy, head, reused):
    origin.script(raw(head + "\r\nContent-Length: 0\r\n\r\n"))
    assert back_to_back(proxy, origin, 2)[1] == 200
    assert origin.opened == (1 if reused else 2)
    assert proxy.closed(origin) == ({} if reused else {"connection_close": 1})


def test_connection_is_retired_before_the_hinted_timeout(origin, proxy):
    origin.default = respond(headers={"Keep-Alive": "timeout=2"})
    proxy.post(origin)
    time.sleep(1.7)  # within the hint, but past its margin of a quarter
    assert proxy.post(origin).status == 200
    assert requests_per_connection(origin) == [1, 1]
    assert proxy.closed(origin) == {"keep_alive_hint": 1}


def test_hint_of_one_second_still_allows_reuse(origin, proxy):
    origin.default = respond(headers={"Keep-Alive": "Timeout=1, max=100"})
    assert back_to_back(proxy, origin, 3) == [200] * 3
    assert origin.opened == 1
    proxy.wait_closed(origin, keep_alive_hint=1)


def test_hint_never_lengthens_the_idle_timeout(origin, keepwarm):
    origin.default = respond(headers={"Keep-Alive": "timeout=600"})
    proxy = keepwarm({"defaults": {"idle_timeout": "100ms"}})
    proxy.get(origin)
    proxy.wait_closed(origin, idle=1)


@pytest.mark.parametrize("last_hint", [0, 1])
def test_connection_is_retired_before_the_hinted_count_runs_out(origin, proxy, last_hint):
    """Servers differ on whether `max` counts the request that it answers."""
    def count_down(exchange):
        left = 4 - len(exchange.connection.requests)
        if left < 0:
            exchange.reset()
        else:
            respond(headers={"Keep-Alive": f"timeout=60, max={left + last_hint}"})(exchange)

    origin.default = count_down
    assert back_to_back(proxy, origin, 12) == [200] * 12
    assert origin.opened <= 4
    assert set(proxy.closed(origin)) == {"keep_alive_hint"}
