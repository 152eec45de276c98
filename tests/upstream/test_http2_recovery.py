"""HTTP/2 connections that go dark, origins that want HTTP/1.1, and windows on a long link."""

import time

import pytest
from h2.errors import ErrorCodes
from hyperframe.frame import ContinuationFrame, HeadersFrame

from support import Gate, echo, hang_up, respond, sequence, stall, wait_until
from support.clock import Clock
from support.flow import MIB

QUICK = {"validate_after_inactivity": "300ms", "validate_timeout": "1s"}


@pytest.fixture
def protocol():
    return "2"


def test_dark_connection_is_found_although_every_app_has_left(origin, relay, keepwarm):
    path = relay(origin.port)
    proxy = keepwarm({"upstreams": [{"match": "*", "connect_to": path.authority, **QUICK}]})
    proxy.get(origin)
    path.forget_flows()
    client = proxy.start_request("GET", origin)
    wait_until(lambda: proxy.route(origin)["requests"] == 2)
    client.close()
    wait_until(lambda: proxy.closed(origin))
    assert proxy.post(origin).status == 200


def test_get_on_a_dark_connection_is_sent_again_and_a_post_is_not(origin, keepwarm):
    proxy = keepwarm({"defaults": {**QUICK, "abandoned_writes": "send"}})  # so that they share
    proxy.get(origin)
    origin.script(stall(), stall())
    clients = {method: proxy.start_request(method, origin, body=b"") for method in ("POST", "GET")}
    wait_until(lambda: len(origin.requests) == 3)
    origin.connections[0].http2.deaf = True
    assert proxy.get(origin).status == 200
    assert clients["GET"].response().status == 200
    assert not clients["POST"].has_input()
    assert [request.method for request in origin.requests].count("POST") == 1


def test_slow_answer_on_a_live_connection_is_left_alone(origin, keepwarm):
    gate = Gate()
    origin.script(gate.then(respond()))
    proxy = keepwarm({"defaults": {**QUICK, "validate_timeout": "30s"}})
    client = proxy.start_request("GET", origin)
    gate.wait_for()
    wait_until(lambda: origin.connections[0].http2.pings == 1)
    gate.open()
    assert client.response().text == "ok"
    assert (len(origin.requests), proxy.closed(origin)) == (1, {})


def test_app_that_gives_up_and_tries_again_at_once_avoids_the_dark_connection(origin, keepwarm):
    origin.script(stall())
    proxy = keepwarm({"defaults": QUICK})
    client = proxy.start_request("GET", origin)
    wait_until(lambda: origin.requests and origin.connections[0].http2.pings == 1)
    origin.connections[0].http2.deaf = True
    time.sleep(0.4)
    client.reset()
    proxy.wait_for(streams=0)
    assert proxy.post(origin).status == 200


def test_at_most_two_pings_go_out_between_answers(origin, keepwarm, tmp_path):
    clock, gate = Clock(tmp_path), Gate()
    origin.default = gate.then(respond())
    proxy = keepwarm({"defaults": {"max_per_route": 1, "validate_timeout": "1h"}}, env=clock.env)
    clients = []
    for count in range(1, 6):
        clients.append(proxy.start_request("POST", origin, body=b"slow"))
        gate.wait_for(count)
        clock.skip(3)
        proxy.stats()
    assert origin.connections[0].http2.pings == 2
    gate.open()
    assert {client.response().status for client in clients} == {200}


def test_an_error_names_the_code_of_a_goaway(origin, proxy):
    origin.script(sequence(
        lambda exchange: exchange.read_body(),
        lambda exchange: exchange.session.goaway(code=ErrorCodes.ENHANCE_YOUR_CALM), hang_up()))
    assert "ENHANCE_YOUR_CALM" in proxy.post(origin).text


def test_a_head_in_many_small_frames_is_served(origin, proxy):
    def as_tomcat_does(exchange):
        block = exchange.session.h2.encoder.encode(
            [(":status", "200"), ("set-cookie", "x" * 12_000)], huffman=False)
        frames = [(ContinuationFrame if start else HeadersFrame)(
            exchange.stream_id, data=block[start:start + 1024])
            for start in range(0, len(block), 1024)]
        frames[0].flags.add("END_STREAM")
        frames[-1].flags.add("END_HEADERS")
        exchange.session.send_raw(b"".join(frame.serialize() for frame in frames))

    origin.script(as_tomcat_does)
    assert len(proxy.get(origin).header("Set-Cookie")) == 12_000


def require_http1(exchange):
    if exchange.request.version == "2":
        exchange.reset_stream(ErrorCodes.HTTP_1_1_REQUIRED)
    else:
        echo()(exchange)


@pytest.fixture
def either(make_origin, ca):
    return make_origin(protocol="auto", tls=ca.server_context())


def speaking(version, ca, **limits):
    return {"defaults": {"http_version": version, "tls": {"ca_file": ca.file}}, "limits": limits}


def test_http_1_1_required_falls_back_under_auto(either, keepwarm, ca):
    either.default = require_http1
    proxy = keepwarm(speaking("auto", ca))
    assert [proxy.post(either, "paid").text for _ in range(3)] == ["paid"] * 3
    assert [request.version for request in either.requests] == ["2", "1.1", "1.1", "1.1"]
    assert either.opened == 2


def test_http_1_1_required_names_the_setting_where_http_2_is_required(either, keepwarm, ca):
    either.default = require_http1
    response = keepwarm(speaking("2", ca)).post(either)
    assert (response.status, len(either.requests)) == (502, 1)
    assert "http_version" in response.text


def test_field_too_long_for_http_2_is_refused_and_spares_the_connection(either, keepwarm, ca):
    proxy = keepwarm(speaking("auto", ca, max_header_size="1MiB"))
    response = proxy.get(either, headers={"X-Long": "x" * (70 << 10)})
    assert (response.status, "64 KiB (http_version)" in response.text) == (431, True)
    assert (proxy.get(either).status, either.opened, len(either.requests)) == (200, 1, 1)


def test_response_field_too_long_names_the_limit_and_neighbours_are_replayed(origin, keepwarm):
    proxy = keepwarm({"limits": {"max_header_size": "1MiB"},
                      "defaults": {"validate_after_inactivity": "off"}})
    proxy.get(origin)
    origin.script(stall(), respond(headers={"X-Long": "\x80" * (70 << 10)}))
    neighbour = proxy.start_request("GET", origin)
    wait_until(lambda: len(origin.requests) == 2)
    response = proxy.get(origin)
    assert (response.status, "64 KiB" in response.text) == (502, True)
    assert neighbour.response().status == 200


def test_window_grows_on_a_long_link(origin, relay, keepwarm):
    widest = []

    def download(exchange):
        exchange.send_head(200)
        for _ in range(24):
            exchange.send_body(bytes(MIB // 4))
            widest.append(exchange.session.h2.local_flow_control_window(exchange.stream_id))
        exchange.end()

    origin.script(download)
    path = relay(origin.port, delay=0.15)
    proxy = keepwarm({"upstreams": [{"match": "*", "connect_to": path.authority}]})
    assert len(proxy.get(origin).body) == 6 * MIB
    assert max(widest) > 2 * MIB


def test_origin_that_pauses_reading_an_upload_is_waited_for(origin, keepwarm):
    """The kernel would end the connection 4 s into the pause, if it were given a limit."""
    def pause(exchange):
        with exchange.session.sending() as machine:
            machine.increment_flow_control_window(64 * MIB, exchange.stream_id)
        with exchange.session.changed:
            exchange.origin.ending.wait(6)
        respond()(exchange)

    origin.script(pause)
    proxy = keepwarm({"defaults": {"tcp_keepalive": "1s"}})
    assert proxy.post(origin, bytes(12 * MIB)).status == 200


@pytest.fixture
def pausing(origin, keepwarm, tmp_path):
    """pausing(seconds, method) calls after such a pause, and gives the PINGs that it caused."""
    clock = Clock(tmp_path)
    proxy = keepwarm({"defaults": {"validate_timeout": "1h", "ttl": "off"}}, env=clock.env)
    proxy.get(origin)
    session = origin.connections[0].http2

    def call(seconds, method):
        pings = session.pings
        clock.skip(seconds)
        assert proxy.request(method, origin).status == 200
        return session.pings - pings
    call.clock, call.proxy = clock, proxy
    return call


def test_gets_after_a_pause_go_out_together_with_one_ping(origin, pausing):
    pausing.clock.skip(10)
    session = origin.connections[0].http2
    with session.changed:  # the origin reads nothing meanwhile
        clients = [pausing.proxy.start_request("GET", origin) for _ in range(3)]
        pausing.proxy.wait_for(streams=3, pending=0)
    assert [client.response().status for client in clients] == [200] * 3
    assert (session.pings, origin.opened) == (1, 1)


def test_write_waits_for_a_ping_only_at_an_age_that_has_not_been_answered(origin, pausing):
    assert [pausing(seconds, "POST") for seconds in (100, 100, 101, 50, 200)] == [1, 0, 0, 0, 1]
    assert origin.opened == 1


def test_write_at_an_unproven_age_is_held_back_until_its_ping_is_answered(origin, pausing):
    pausing.clock.skip(10)
    origin.connections[0].http2.deaf = True
    client = pausing.proxy.start_request("POST", origin, body=b"")
    pausing.proxy.wait_for(requests=2)
    origin.connections[0].hang_up()
    assert (client.response().status, origin.opened) == (200, 2)
