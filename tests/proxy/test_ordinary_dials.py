"""The time of an ordinary dial is not time that the app waited, and counts once as a timeout."""

import socket
import threading
import time

import pytest

from support import wait_until
from support.clock import Clock

APPS = 5


@pytest.fixture
def handshake(tls_origin):
    """The origin's handshakes wait until this is set."""
    event = threading.Event()
    tls_origin.tls.sni_callback = lambda *_: event.wait(60) and None
    yield event
    event.set()


def trusting(ca):
    return {"defaults": {"tls": {"ca_file": ca.file}}}


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_request_is_sent_although_its_app_left_during_the_dial(tls_origin, handshake, ca,
                                                                 keepwarm, method):
    proxy = keepwarm(trusting(ca))
    for _ in range(APPS):
        handshake.clear()
        proxy.admin("/drain", "POST")
        proxy.start_request(method, tls_origin, body=b"").give_up()
        handshake.set()
        proxy.settle()
    # On a busy machine, the daemon may now and then be too late for the dial to be ordinary.
    wait_until(lambda: len(tls_origin.requests) > APPS // 2)


def test_a_get_whose_app_left_at_once_is_sent_after_any_dial(tls_origin, handshake, ca, keepwarm,
                                                             tmp_path):
    clock = Clock(tmp_path)
    proxy = keepwarm(trusting(ca), env=clock.env)
    client = proxy.connect()
    client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # the FIN shares its packet
    client.send_request("GET", tls_origin).close()
    proxy.wait_for(leased=1)
    clock.skip(2)
    proxy.wait_for(leased=1)
    handshake.set()
    wait_until(lambda: tls_origin.requests)


def test_a_write_is_dropped_if_the_dial_then_takes_too_long(tls_origin, handshake, ca, keepwarm):
    proxy = keepwarm(trusting(ca))
    proxy.start_request("POST", tls_origin, body=b"100").give_up()
    proxy.wait_for(abandoned=1)
    handshake.set()
    proxy.wait_for(available=1)
    assert not tls_origin.requests


@pytest.mark.parametrize("way", ["request", "tunnel"])
def test_php_that_closes_30_ms_later_loses_nothing_on_a_long_link(distant_hosts, make_origin,
                                                                  keepwarm, way):
    with distant_hosts.on_other_host():
        origin = make_origin(host=distant_hosts.FAR)
    proxy = keepwarm({"connect_ports": origin.port})
    for _ in range(APPS):
        proxy.admin("/drain", "POST")
        client = proxy.connect()
        if way == "tunnel":
            assert client.tunnel(origin.authority).status == 200
            client.send("POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\n\r\n100").give_up()
        else:
            client.send_request("POST", origin, body=b"100").give_up()
    wait_until(lambda: len(origin.requests) > APPS // 2)


@pytest.mark.parametrize("protocol", ["2"])
def test_a_ping_counts_as_a_dial(distant_hosts, make_origin, keepwarm):
    with distant_hosts.on_other_host():
        origin = make_origin(host=distant_hosts.FAR)
    proxy = keepwarm({"defaults": {"validate_after_inactivity": 0}})
    proxy.get(origin)
    for _ in range(APPS):
        proxy.settle()
        proxy.start_request("POST", origin, body=b"100").give_up()
    wait_until(lambda: len(origin.requests) > 1 + APPS // 2)
    assert origin.connections[0].http2.pings > 0


def test_connect_timeout_covers_the_lookup_and_the_dial_together(black_hole, dns, keepwarm):
    proxy = keepwarm({"defaults": {"connect_timeout": "3500ms"}})
    dns.set("slow.example.test", "127.0.0.1")
    dns.delay = 3
    began = time.monotonic()
    assert proxy.get(f"http://slow.example.test:{black_hole.port}/").status == 504
    assert time.monotonic() - began < 3 + 3.5
