"""What an app is told when keepwarm can't get it a response."""

import pytest

from support import (PATIENCE, Gate, Truncated, all_protocols, both_protocols, echo, hang_up, raw,
                     respond, respond_chunked, stall, stays)
from support.flow import MIB, Flood


@pytest.fixture
def dead(free_port):
    """The route of a port that refuses connections."""
    return f"http://127.0.0.1:{free_port()}"


def assert_failure(proxy, route, response, status, error, *words):
    assert (response.status, response.error) == (status, error)
    assert response.header("Content-Type").startswith("text/plain")
    [line] = response.text.splitlines()
    assert [word for word in (route, *words) if word not in line] == [], line
    assert proxy.route(route)["errors"][error] == 1


@both_protocols
def test_refused_connection(proxy, dead):
    assert_failure(proxy, dead, proxy.get(dead), 502, "connection_refused", "refused")
    assert (proxy.route(dead)["opened"], proxy.closed(dead)) == (0, {})


@both_protocols
def test_connection_that_is_never_answered(keepwarm, black_hole):
    proxy = keepwarm({"defaults": {"connect_timeout": "100ms"}})
    assert_failure(proxy, black_hole.route, proxy.get(black_hole), 504, "connection_timeout",
                   "connect_timeout")


@all_protocols
def test_response_that_never_comes(origin, keepwarm):
    origin.script(stall())
    proxy = keepwarm({"defaults": {"response_timeout": "100ms"}})
    assert_failure(proxy, origin.route, proxy.get(origin), 504, "http_response_timeout",
                   "response_timeout")


@both_protocols
def test_close_instead_of_a_response(origin, proxy):
    origin.script(hang_up())
    assert_failure(proxy, origin.route, proxy.get(origin), 502, "connection_terminated")


@both_protocols
def test_response_head_over_the_limit(origin, keepwarm):
    origin.script(respond(headers={"Set-Cookie": "a" * 5000}))
    proxy = keepwarm({"limits": {"max_header_size": "4KiB"}})
    assert_failure(proxy, origin.route, proxy.get(origin), 502,
                   "http_response_header_section_size", "max_header_size")


def test_response_that_is_not_http(origin, proxy):
    origin.script(raw("220 mail ready\r\n\r\n"))
    assert_failure(proxy, origin.route, proxy.get(origin), 502, "http_protocol_error")
    assert proxy.closed(origin) == {"error": 1}


@both_protocols
def test_origins_own_error_is_not_marked_as_ours(origin, proxy):
    origin.script(respond(502, b"theirs", {"Proxy-Status": "cdn; error=dns_error"}))
    response = proxy.get(origin)
    assert (response.text, response.header("Proxy-Status")) == ("theirs", "cdn; error=dns_error")
    assert not any(proxy.route(origin)["errors"].values())


def test_client_connection_survives_an_upstreams_failure(origin, proxy, dead):
    client = proxy.connect()
    assert client.get(dead).status == 502
    assert client.request("HEAD", dead).status == 502
    assert client.get(origin).text == "ok"


def test_failure_reaches_a_client_that_is_still_uploading(proxy, dead):
    assert proxy.post(dead, bytes(8 * MIB)).error == "connection_refused"


def test_unsent_body_is_never_read_as_a_request(origin, proxy, dead):
    body = f"DELETE {origin.url} HTTP/1.1\r\nHost: {origin.authority}\r\n\r\n"
    client = proxy.start_request("POST", dead, headers={"Content-Length": len(body)})
    assert client.response().status == 502
    client.send(body).half_close()
    assert client.read_to_end() == b""
    assert origin.opened == 0


@all_protocols
def test_late_response_never_reaches_another_request(origin, keepwarm):
    late = Gate()
    origin.script(late.then(respond(body=b"late")),
                  lambda exchange: (late.open(), respond(body=b"mine")(exchange)))
    proxy = keepwarm({"defaults": {"response_timeout": "1s", "max_per_route": 1}})
    client = proxy.connect()
    assert client.get(origin).status == 504
    assert [client.get(origin).text for _ in range(2)] == ["mine", "ok"]


@all_protocols
def test_silence_in_the_body_cuts_the_response_short(origin, keepwarm):
    origin.script(respond_chunked(b"begun", Gate()))
    proxy = keepwarm({"defaults": {"response_timeout": "1s"}})
    with pytest.raises(Truncated):
        proxy.get(origin)


@both_protocols
def test_response_timeout_measures_silence_not_the_whole(origin, keepwarm):
    def drip(exchange):
        exchange.send_head(200)
        for _ in range(15):
            exchange.send_body(b".")
            exchange.origin.ending.wait(0.1)
        exchange.end()

    origin.script(drip)
    assert keepwarm({"defaults": {"response_timeout": "1s"}}).get(origin).text == "." * 15


@both_protocols
def test_slow_client_is_not_blamed_on_the_upstream(origin, keepwarm):
    flood = Flood(16 * MIB)
    origin.script(flood, echo())
    proxy = keepwarm({"defaults": {"response_timeout": "1s"}})
    reader = proxy.start_request("GET", origin)
    flood.wait_until_blocked()
    writer = proxy.start_request("POST", origin, headers={"Content-Length": 4}, body="sl")
    assert stays(lambda: not writer.has_input(), seconds=1.3)
    assert writer.send("ow").response().text == "slow"
    assert len(reader.response().body) == flood.size


@all_protocols
def test_origin_that_stops_reading_an_upload_times_out(origin, keepwarm):
    origin.script(lambda exchange: exchange.origin.ending.wait(PATIENCE))
    proxy = keepwarm({"defaults": {"response_timeout": "200ms"}})
    assert proxy.post(origin, bytes(16 * MIB)).status == 504
