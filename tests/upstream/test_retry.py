"""A request is sent again only when that is safe, and only once."""

import pytest

from support import (Gate, all_protocols, both_protocols, echo, hang_up, raw, reset, respond,
                     sequence, stall, wait_until)
from support.wire import chunk


def after_a_hang_up(proxy, origin, method, **options):
    """The response to a request at which the origin drops a reused connection."""
    origin.script(respond(), hang_up())
    proxy.get(origin)
    proxy.settle()
    return proxy.request(method, origin.url + "tested", **options)


@pytest.fixture
def replays_puts(keepwarm):
    return keepwarm({"defaults": {"retry": "idempotent"}})


def times_sent(origin):
    return sum(request.target == "/tested" for request in origin.requests)


@all_protocols
@pytest.mark.parametrize("fault", [hang_up, reset])
def test_get_is_replayed_when_the_origin_hangs_up(origin, proxy, fault):
    origin.script(respond(), fault())
    assert [proxy.get(origin).status for _ in range(2)] == [200, 200]
    assert (origin.opened, proxy.route(origin)["retries"]) == (2, 1)
    assert proxy.total()["requests"] == 2


@all_protocols
@pytest.mark.parametrize("fault", [hang_up, reset])
def test_post_that_the_origin_has_read_is_never_sent_again(origin, proxy, fault):
    origin.script(respond(), fault())
    proxy.get(origin)
    response = proxy.post(origin.url + "tested")
    assert (response.status, response.error) == (502, "connection_terminated")
    assert "retry" in response.text
    assert (times_sent(origin), origin.opened) == (1, 1)


@both_protocols
@pytest.mark.parametrize("settings, put", [({}, 502), ({"retry": "idempotent"}, 200)])
def test_only_safe_methods_are_replayed_by_default(origin, keepwarm, settings, put):
    proxy = keepwarm({"defaults": settings})
    expected = {"GET": 200, "HEAD": 200, "OPTIONS": 200, "TRACE": 200, "PUT": put, "DELETE": put,
                "POST": 502, "PATCH": 502, "LOCK": 502, "PAY": 502, "get": 502}
    assert {method: after_a_hang_up(proxy, origin, method).status
            for method in expected} == expected


@both_protocols
def test_get_with_a_zero_length_is_replayed(origin, proxy):
    assert after_a_hang_up(proxy, origin, "GET", body=b"").status == 200


@pytest.mark.parametrize("policy, method, headers, replayed", [
    ("never", "GET", {}, False),
    ("idempotent", "POST", {"Idempotency-Key": "k1"}, False),
    ("keyed", "POST", {"idempotency-key": "k1"}, True),
    ("keyed", "POST", {}, False),
    ("keyed", "POST", {"Idempotency-Key": ""}, False),
    ("keyed", "POST", {"Idempotency-Key": "k1", "Connection": "Idempotency-Key"}, False),
    ("keyed", "GET", {}, True),
    ("always", "POST", {}, True),
])
def test_retry_setting_changes_the_rule(origin, keepwarm, policy, method, headers, replayed):
    proxy = keepwarm({"defaults": {"retry": policy}})
    response = after_a_hang_up(proxy, origin, method, headers=headers, body=b"data")
    assert (response.status, times_sent(origin)) == ((200, 2) if replayed else (502, 1))


@both_protocols
@pytest.mark.parametrize("chunked", [False, True], ids=["sized", "chunked"])
def test_replay_is_the_same_request(origin, replays_puts, chunked):
    proxy = replays_puts
    body = bytes(range(250)) * 240
    headers = {"X-Id": "7", **({"Transfer-Encoding": "chunked"} if chunked else {})}
    framed = chunk(body) + b"0\r\nX-Sum: 1\r\n\r\n" if chunked else body
    assert after_a_hang_up(proxy, origin, "PUT", headers=headers, body=framed).status == 200
    _, first, second = origin.requests
    assert (second.headers, second.trailers, second.body) == (first.headers, first.trailers, body)


@both_protocols
def test_replay_carries_on_with_a_body_that_is_still_arriving(origin, replays_puts):
    proxy = replays_puts
    origin.script(respond(), sequence(lambda exchange: next(exchange.body_pieces()),
                                      lambda exchange: exchange.hang_up()), echo())
    proxy.get(origin)
    client = proxy.start_request("PUT", origin, headers={"Content-Length": 10}, body="first")
    wait_until(lambda: len(origin.requests) == 3)
    assert client.send(" last").response().text == "first last"


@all_protocols
def test_body_too_large_to_keep_is_not_replayed(origin, replays_puts):
    proxy = replays_puts
    assert after_a_hang_up(proxy, origin, "PUT", body=bytes(1 << 20)).status == 502
    assert times_sent(origin) == 1


@both_protocols
def test_replay_is_not_replayed(origin, proxy):
    origin.default = hang_up()
    assert after_a_hang_up(proxy, origin, "GET").status == 502
    assert times_sent(origin) == 2


@both_protocols
def test_failure_on_a_new_connection_is_not_replayed(origin, proxy):
    origin.script(hang_up())
    assert proxy.get(origin).status == 502
    assert len(origin.requests) == 1


@both_protocols
@pytest.mark.parametrize("max_per_route", [3, 128])
def test_replay_avoids_the_other_idle_connections(make_origin, keepwarm, max_per_route):
    origin, gate = make_origin(max_streams=1), Gate()
    origin.script(*[gate.then(respond())] * 3, hang_up())
    proxy = keepwarm({"defaults": {"max_per_route": max_per_route}})
    for _ in range(3):
        proxy.start_request("GET", origin)
    gate.wait_for(3)
    gate.open()
    proxy.wait_for(available=3)

    assert proxy.get(origin).status == 200
    assert origin.requests[-1].connection is origin.connections[3]


@pytest.mark.parametrize("begun", ["H", "HTTP/1.1 200 OK\r\n", "HTTP/1.1 103 Early Hints\r\n\r\n"])
def test_request_is_not_replayed_once_its_response_has_begun(origin, proxy, begun):
    origin.script(respond(), raw(begun, close=True))
    assert [proxy.get(origin).status for _ in range(2)] == [200, 502]
    assert len(origin.requests) == 2


@both_protocols
def test_timeouts_and_error_statuses_are_not_replayed(origin, keepwarm):
    origin.script(respond(), respond(503, headers={"Retry-After": 0}), respond(429), stall())
    proxy = keepwarm({"defaults": {"retry": "always", "response_timeout": "1s"}})
    assert [proxy.get(origin).status for _ in range(4)] == [200, 503, 429, 504]
    assert len(origin.requests) == 4


@both_protocols
def test_replay_that_cannot_connect_reports_why(origin, proxy):
    origin.script(respond(), hang_up())
    proxy.get(origin)
    origin.stop_listening()
    assert proxy.get(origin).error == "connection_refused"


@both_protocols
@pytest.mark.parametrize("ending", ["hang_up", "reset"])
def test_post_is_not_lost_to_a_close_that_has_already_arrived(origin, keepwarm, ending):
    """With the daemon paused, the request and the close reach it in one turn of its loop."""
    proxy = keepwarm({"defaults": {"validate_after_inactivity": 0}})
    client = proxy.connect()
    client.get(origin)
    proxy.settle()
    with proxy.paused():
        client.send_request("POST", origin.url + "tested", body=b"pay")
        getattr(origin.connections[0], ending)()
        wait_until(lambda: origin.connections[0].sock.fileno() < 0)
    assert client.response().status == 200
    assert times_sent(origin) == 1
