"""Whatever happens to either process, apps go on."""

import os
import select
import signal
import socket
import threading
import time

import pytest

from support import PATIENCE, in_background, stays, wait_until
from support.capture import CAPTURE_PORT, FAR6, HOST, get, nft
from support.users import NOBODY, as_user


@pytest.fixture
def origin(far_origin):
    return far_origin()


def goes_direct(dial):
    try:
        with dial() as client:
            return get(client).text == "ok"
    except ConnectionError:
        return False


def test_no_connection_is_refused_through_stops_and_starts(capturing, config, origin, dial):
    def call():
        while not done.is_set():
            with dial() as client:
                assert get(client).text == "ok"

    proxy, done = capturing(), threading.Event()
    apps = [in_background(call) for _ in range(2)]
    try:
        for _ in range(3):
            wait_until(lambda: proxy.total()["requests"] > 3)
            assert proxy.stop() == 0
            served = len(origin.requests)
            wait_until(lambda: len(origin.requests) > served + 3)
            proxy.start(config())
        for settings in ({"port": CAPTURE_PORT + 1}, {}, {"users": []}):
            assert proxy.reload(config(capture=settings)).status == 200
            assert proxy.capture.reload()
            proxy.capture.wait_for("paused" if "users" in settings else "capturing")
    finally:
        done.set()
    for app in apps:
        app.result()


def test_upgrade_leaves_no_gap(capturing, origin, dial, is_captured, cleanup):
    proxy = capturing()
    assert proxy.cli("upgrade").returncode == 0
    successor = os.pidfd_open(proxy.stats()["pid"])
    cleanup.callback(os.close, successor)
    try:
        assert proxy.process.wait(PATIENCE) == 0
        assert stays(is_captured, 2) and "paused" not in proxy.capture.log()
        assert get(dial()).text == "ok" and proxy.total()["requests"] == 1
    finally:
        signal.pidfd_send_signal(successor, signal.SIGTERM)
        assert select.select([successor], [], [], PATIENCE)[0]


def test_killed_daemon_is_bypassed_until_it_is_back(capturing, config, origin, dial, is_captured):
    proxy = capturing()
    proxy.stop(signal.SIGKILL)
    # Far sooner than the redirect would lapse by itself.
    proxy.capture.wait_for("no daemon")
    assert goes_direct(dial) and "does not answer" not in proxy.capture.log()
    proxy.start(config())
    wait_until(lambda: is_captured() and is_captured(host=FAR6))


def test_hung_daemon_is_bypassed_within_two_seconds(capturing, origin, dial, is_captured):
    proxy = capturing()
    with proxy.paused():
        time.sleep(2)
        assert not is_captured() and not is_captured(host=FAR6) and goes_direct(dial)
    wait_until(is_captured)


def test_write_that_gave_up_on_a_hung_daemon_is_never_sent(capturing, origin, dial):
    proxy = capturing()
    with proxy.paused(), dial() as client:
        client.send_request("POST", "/", {"Host": HOST}, b"pay")
        time.sleep(0.3)
    proxy.wait_for(abandoned=1)
    assert not origin.requests


def test_hung_capture_lets_the_daemon_stop(capturing, origin, dial, is_captured):
    proxy = capturing()
    proxy.capture.process.send_signal(signal.SIGSTOP)
    assert proxy.stop() == 0
    assert goes_direct(dial)


def test_full_daemon_is_bypassed(capturing, origin, dial, is_captured):
    proxy = capturing(limits={"max_clients": 2})
    clients = [proxy.connect() for _ in range(2)]
    assert [client.get(origin).status for client in clients] == [200, 200]
    proxy.capture.wait_for("no room")
    assert goes_direct(dial)
    proxy.close_clients()
    proxy.capture.wait_for("capturing")


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("flushed", [False, True])
def test_end_of_capture_breaks_no_connection(capturing, origin, dial, is_captured, end, flushed):
    proxy = capturing()
    if flushed:
        nft("flush", "ruleset")
        wait_until(lambda: "keepwarm_anchor" in nft("list", "tables"))
    client = dial()
    assert get(client).text == "ok"
    proxy.capture.stop(end)
    assert not is_captured()
    assert get(client).text == "ok" and goes_direct(dial)
    assert proxy.total()["requests"] == 2


def test_pause_breaks_no_connection(capturing, config, origin, dial):
    proxy = capturing()
    client = dial()
    assert get(client).text == "ok"
    proxy.configure(config(capture={"users": []}))
    assert proxy.capture.reload()
    assert get(client).text == "ok" and goes_direct(dial)
    assert proxy.total()["requests"] == 2


@pytest.mark.parametrize("args", [("--user", "root"), ()], ids=["named", "first-seen"])
@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "::1"])
def test_another_users_listener_gets_nothing(keepwarm, config, start_capture, origin, dial,
                                             is_captured, cleanup, args, address):
    def listen(user, host):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with as_user(user):
            return cleanup.enter_context(socket.create_server((host, CAPTURE_PORT), family=family))

    proxy = keepwarm(config())
    capture = start_capture(proxy, args).wait_for("capturing")
    assert proxy.stop() == 0
    stranger = listen(NOBODY, address)
    beating = listen(0, "127.0.0.1") if ":" in address else stranger
    cleanup.enter_context(beating.accept()[0]).send(b"y")
    capture.wait_for(f"belongs to user {NOBODY}")
    assert not is_captured() and not is_captured(host=FAR6) and goes_direct(dial)


def test_listener_that_takes_a_dead_daemons_place_gets_nothing(capturing, is_captured):
    proxy = capturing()
    proxy.capture.process.send_signal(signal.SIGSTOP)
    proxy.stop(signal.SIGKILL)
    with as_user(NOBODY):
        stranger = socket.create_server(("127.0.0.1", CAPTURE_PORT))
    with stranger:
        proxy.capture.process.send_signal(signal.SIGCONT)
        proxy.capture.wait_for("paused")
        assert f"belongs to user {NOBODY}" in proxy.capture.log() and not is_captured()
