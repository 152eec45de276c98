"""An HTTP/2 app that leaves, and a daemon that leaves its HTTP/2 apps."""

import signal
import time

import pytest
from hyperframe import frame as frames

from support import Gate, mirrored, respond, stays, wait_until
from support.http2_client import CANCEL, NO_ERROR
from support.upgrades import adopt_orphans, upgrade  # noqa: F401

pytestmark = mirrored
ANY_STREAM = 2 ** 31 - 1
ONE_AT_A_TIME = {"defaults": {"max_per_route": 1}}


def occupy(origin, proxy):
    """Takes the route's only stream, until the gate that is returned opens."""
    gate = Gate()
    origin.script(gate.then(respond()))
    proxy.start_request("GET", origin)
    gate.wait_for()
    return gate


def methods(origin):
    return [request.method for request in origin.requests]


@pytest.mark.parametrize("how", ["cancel", "close", "reset"])
def test_write_whose_app_gave_up_is_not_sent(make_origin, keepwarm, how):
    origin, proxy = make_origin(max_streams=1), keepwarm(ONE_AT_A_TIME)
    gate = occupy(origin, proxy)
    app = proxy.start_request("POST", origin, body=b"100")
    proxy.wait_for(pending=1)
    app.give_up(how)
    proxy.wait_for(pending=0, abandoned=1)
    gate.open()
    assert (proxy.get(origin).status, methods(origin)) == (200, ["GET", "GET"])


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_write_whose_app_never_waited_is_sent(make_origin, keepwarm, how):
    origin, proxy = make_origin(max_streams=1), keepwarm(ONE_AT_A_TIME)
    gate = occupy(origin, proxy)
    app = proxy.connect().start(origin.authority).sync()
    with app.corked():
        app.send_request("POST", "/", body=b"100")
        if how == "cancel":
            app.cancel()
    if how == "close":
        app.close()
    proxy.wait_for(pending=1)
    gate.open()
    wait_until(lambda: origin.requests[1:] and origin.requests[1].complete)
    assert origin.requests[1].text == "100"


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_reset_that_lies_unread_after_a_stall_stops_the_write(origin, proxy, how):
    app = proxy.connect().start(origin.authority)
    assert app.get("/").status == 200
    with proxy.paused():
        app.send_request("POST", "/", body=b"100")
        app.give_up(how)
    proxy.wait_for(abandoned=1)
    assert (proxy.get(origin).status, methods(origin)) == (200, ["GET", "GET"])


def test_reset_behind_more_than_one_turn_of_reading_stops_the_write(origin, keepwarm):
    """A tight budget makes each read small."""
    origin.script(respond(), *[Gate().hold] * 40)
    proxy = keepwarm({"limits": {"max_buffered": "1MiB"}})
    app = proxy.connect().start(origin.authority)
    assert app.get("/").status == 200
    uploads = [app.open("GET", "/", end=False) for _ in range(28)]
    wait_until(lambda: len(origin.requests) == 29)
    assert proxy.stats()["buffered_bytes"] > 512 << 10
    with proxy.paused():
        write = app.open("DELETE", "/")
        for upload in uploads[:4]:
            upload.send(bytes(15000))
        write.give_up()
    proxy.wait_for(abandoned=1)
    assert "DELETE" not in methods(origin)


def test_write_of_an_app_that_still_waits_is_sent_after_a_stall(origin, proxy):
    app = proxy.connect().start(origin.authority).sync()
    with proxy.paused():
        kept, given_up = app.open("DELETE", "/kept"), app.open("DELETE", "/given-up")
        given_up.give_up()
    assert kept.response().status == 200
    assert [request.target for request in origin.requests] == ["/kept"]


def test_reset_stream_is_reset_upstream(origin, proxy):
    gate = Gate()
    origin.script(gate)
    app = proxy.start_request("GET", origin)
    gate.wait_for()
    app.give_up("cancel")
    wait_until(lambda: origin.connections[0].http2.resets == [CANCEL])
    assert (app.get("/").status, origin.opened) == (200, 1)


def reload(proxy):
    assert proxy.reload().status == 200


def stop(proxy):
    proxy.process.send_signal(signal.SIGTERM)
    wait_until(lambda: "draining" in proxy.log())


@pytest.mark.parametrize("event", [reload, stop])
def test_request_that_crosses_the_first_goaway_is_served(origin, proxy, event):
    app = proxy.connect().start(origin.authority)
    assert app.get("/").status == 200
    event(proxy)
    assert app.wire.has_input(5)
    assert app.post("/").status == 200
    app.read_to_end()
    assert app.goaways == [(ANY_STREAM, NO_ERROR), (3, NO_ERROR)]
    app.close()
    assert event is reload or proxy.process.wait(10) == 0


def test_request_after_the_last_goaway_is_not_sent(origin, proxy):
    app, gate = proxy.connect().start(origin.authority), Gate()
    origin.script(respond(), gate.then(respond()))
    assert app.get("/").status == 200
    app.answers_pings = False
    reload(proxy)
    app.read_until(lambda: app.goaways)
    held = app.open("GET", "/")
    gate.wait_for()
    with app.corked():
        app.send(frames.PingFrame(flags=["ACK"]))
        app.open("DELETE", "/")
    app.read_until(lambda: len(app.goaways) == 2)
    gate.open()
    assert (held.response().status, app.goaways[1][0]) == (200, held.id)
    app.read_to_end()
    assert methods(origin) == ["GET", "GET"]


def test_goaway_waits_for_open_calls_unless_new_ones_keep_coming(origin, proxy):
    app, gate = proxy.connect().start(origin.authority), Gate()
    origin.script(gate.then(respond()))
    held = app.open("POST", "/")
    gate.wait_for()
    stop(proxy)
    stays(lambda: not app.sync().goaways)
    while not app.goaways:
        assert app.get("/").status == 200
        time.sleep(0.1)
    gate.open()
    assert held.response().status == 200
    app.read_to_end()
    app.close()
    assert proxy.process.wait(10) == 0


def test_upgrade_still_waits_for_a_real_pause_when_a_stop_would_not(origin, proxy):
    app, gate = proxy.connect().start(origin.authority), Gate()
    origin.script(gate.then(respond()))
    held = app.open("POST", "/")
    gate.wait_for()
    old = upgrade(proxy)
    assert app.get("/").status == 200
    time.sleep(1.1)  # a stop waits for one second
    released_at = time.monotonic()
    gate.open()
    assert held.response().status == 200
    app.read_until(lambda: app.goaways)
    assert time.monotonic() - released_at >= 0.09
    app.read_to_end()
    app.close()
    assert old.wait(10) == 0


def test_stop_that_runs_out_of_time_cuts_streams_off_visibly(origin, keepwarm):
    proxy = keepwarm({"shutdown_timeout": "100ms"})
    occupy(origin, proxy)
    app = proxy.connect().start(origin.authority)
    stream = app.open("POST", "/", end=False)
    wait_until(lambda: len(origin.requests) == 2)
    assert proxy.stop() == 0
    app.read_to_end()
    assert (stream.message, app.goaways) == (None, [(1, NO_ERROR)])
