"""Dials and HTTP/2 connections that hold a slot which somebody else may want."""

import threading
import time

import pytest
from support import Gate, respond, stall, wait_until


@pytest.fixture
def http2_origin(make_origin):
    return make_origin(protocol="2")


def http2_rule(origin, **settings):
    return {"match": origin.authority, "http_version": "2", **settings}


def open_long_stream(proxy, origin):
    """Returns a function that lets the stream finish."""
    gate = Gate()
    origin.script(gate.then(respond()))
    client = proxy.start_request("GET", origin)
    gate.wait_for()

    def finish():
        gate.open()
        assert client.response().status == 200
    return finish


def hold_handshakes(origin):
    """Returns a list with an event for each handshake so far, which waits until that is set."""
    handshakes = []

    def hold(*_):
        handshakes.append(event := threading.Event())
        wait_until(lambda: event.is_set() or origin.ending.is_set(), timeout=60)

    origin.tls.sni_callback = hold
    return handshakes


@pytest.mark.parametrize("finishes", [0, 1], ids=["slow", "hung"])
def test_an_app_gets_an_abandoned_dial_or_its_own(tls_origin, ca, keepwarm, finishes):
    proxy = keepwarm({"defaults": {"connect_timeout": "1m", "tls": {"ca_file": ca.file}}})
    handshakes = hold_handshakes(tls_origin)
    first = proxy.start_request("GET", tls_origin)
    wait_until(lambda: handshakes)
    time.sleep(1.2)
    first.reset()
    proxy.wait_for(leased=0)

    second = proxy.start_request("GET", tls_origin)
    wait_until(lambda: len(handshakes) == 2)
    handshakes[finishes].set()
    assert second.response().status == 200


def test_drains_faster_than_a_handshake_do_not_outlast_the_timeouts(black_hole, keepwarm):
    proxy = keepwarm({"defaults": {"lease_timeout": "300ms", "connect_timeout": "1m"}})
    client = proxy.start_request("GET", black_hole)
    proxy.wait_for(leased=1)
    wait_until(lambda: proxy.admin("/drain", "POST") and proxy.total()["leased"] == 0)
    response = client.response()
    assert response.status == 503 and "lease_timeout" in response.text


@pytest.mark.parametrize("headers", [{"Connection": "upgrade", "Upgrade": "chat"},
                                     {"Authorization": "Negotiate hello"}])
def test_max_pending_covers_requests_that_need_http_1_1(http2_origin, keepwarm, headers):
    proxy = keepwarm({"upstreams": [http2_rule(http2_origin, max_per_route=1, max_pending=0)]})
    finish = open_long_stream(proxy, http2_origin)
    refused = proxy.get(http2_origin, headers=headers)
    assert refused.status == 503 and "max_pending" in refused.text
    finish()


def test_no_request_goes_out_behind_an_unanswered_ping(http2_origin, keepwarm):
    proxy = keepwarm({"upstreams": [http2_rule(http2_origin, response_timeout="1s")]})
    upload = proxy.connect().send_request("POST", http2_origin, {"Content-Length": 1})
    wait_until(lambda: http2_origin.requests)
    http2_origin.script(stall())
    unanswered = proxy.start_request("GET", http2_origin)
    wait_until(lambda: len(http2_origin.requests) == 2)
    http2_origin.connections[0].http2.deaf = True
    assert unanswered.response().status == 504

    assert proxy.post(http2_origin).status == 200
    assert http2_origin.requests[-1].connection is http2_origin.connections[1]
    upload.reset()


@pytest.mark.parametrize("slots", [1, 2])
def test_long_streams_on_expired_connections_shut_nobody_out(http2_origin, keepwarm, slots):
    proxy = keepwarm({"upstreams": [
        http2_rule(http2_origin, max_per_route=slots, ttl="200ms", lease_timeout="1s")]})
    streams = []
    for _ in range(slots):
        streams.append(open_long_stream(proxy, http2_origin))
        time.sleep(0.25)
    assert [proxy.post(http2_origin).status for _ in range(3)] == [200] * 3
    assert http2_origin.opened == slots

    for finish in streams:
        finish()
    proxy.wait_closed(http2_origin, ttl=slots)


@pytest.mark.parametrize("ttl", ["1h", "off"])
def test_a_longer_ttl_puts_an_expired_connection_back_in_use(http2_origin, keepwarm, ttl):
    def config(ttl):
        return {"upstreams": [http2_rule(http2_origin, max_per_route=1, ttl=ttl)]}

    proxy = keepwarm(config("200ms"))
    finish = open_long_stream(proxy, http2_origin)
    time.sleep(0.25)
    assert proxy.get(http2_origin).status == 200
    assert proxy.reload(config(ttl)).status == 200
    assert proxy.get(http2_origin).status == 200
    finish()
    assert http2_origin.opened == 1
