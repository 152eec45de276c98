"""Draining, and the other things that a signal asks for."""

import signal

import pytest

from support import PATIENCE, Gate, respond, respond_chunked, stays, wait_until
from support.ports import accepts


def begin_drain(proxy, signal_number=signal.SIGTERM):
    proxy.process.send_signal(signal_number)
    wait_until(lambda: proxy.admin("/healthz").status == 503)


@pytest.fixture
def gate(origin):
    gate = Gate()
    origin.default = gate.then(respond())
    return gate


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_drain_finishes_the_request_and_exits_0(proxy, origin, gate, signal_number):
    client = proxy.start_request("POST", origin, body=b"pay")
    gate.wait_for()
    begin_drain(proxy, signal_number)
    assert not accepts(proxy.port)
    assert stays(lambda: proxy.process.poll() is None)
    gate.open()
    response = client.response()
    assert (response.text, response.header("Connection")) == ("ok", "close")
    assert client.is_closed_by_peer()
    client.close()
    assert proxy.process.wait(PATIENCE) == 0
    assert "cutting off" not in proxy.log()


def test_drain_serves_those_who_wait_for_a_connection(keepwarm, origin, gate):
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    clients = [proxy.start_request("POST", origin, body=b"pay") for _ in range(3)]
    proxy.wait_for(pending=2)
    begin_drain(proxy)
    gate.open()
    assert [client.response().status for client in clients] == [200] * 3
    assert proxy.process.wait(PATIENCE) == 0


def test_drain_serves_a_client_that_was_not_yet_accepted(proxy, origin):
    with proxy.paused():
        proxy.process.send_signal(signal.SIGTERM)
        client = proxy.start_request("POST", origin, body=b"pay")
    assert client.response().status == 200
    assert proxy.process.wait(PATIENCE) == 0


def test_drain_still_sends_a_post_whose_client_has_left(keepwarm, origin, gate):
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    first = proxy.start_request("GET", origin)
    gate.wait_for()
    proxy.start_request("POST", origin, body=b"pay").close()
    proxy.wait_for(pending=1)
    begin_drain(proxy)
    gate.open()
    assert first.response().status == 200
    assert proxy.process.wait(PATIENCE) == 0
    wait_until(lambda: [request.body for request in origin.requests] == [b"", b"pay"])


def test_idle_client_does_not_hold_up_the_exit(proxy, origin):
    client = proxy.connect()
    assert client.get(origin).status == 200
    assert proxy.stop() == 0
    assert client.is_closed_by_peer()


def test_shutdown_timeout_cuts_a_response_off_visibly(keepwarm, origin):
    proxy = keepwarm({"shutdown_timeout": "100ms"})
    origin.script(respond_chunked(b"first", Gate(), b"never"))
    client = proxy.start_request("GET", origin, version="1.0")
    response = client.response_head()
    assert proxy.stop() == 0
    with pytest.raises(ConnectionError):
        client.read_body(response)
    assert "shutdown_timeout has passed: cutting off 1 client" in proxy.log()


def test_second_signal_exits_at_once(keepwarm, origin, gate, make_origin):
    proxy = keepwarm({"shutdown_timeout": "off"})
    proxy.start_request("GET", origin)
    assert proxy.connect().tunnel(make_origin().authority).status == 200
    gate.wait_for()
    begin_drain(proxy)
    assert proxy.stop(signal.SIGINT) == 0
    assert "second signal: cutting off 2 clients" in proxy.log()


def test_reload_is_refused_while_draining(proxy, origin, gate):
    proxy.start_request("GET", origin)
    gate.wait_for()
    begin_drain(proxy)
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reload refused" in proxy.log())
    assert proxy.reload().status == 503
    assert not accepts(proxy.port)
    assert proxy.stop() == 0


def test_sigusr1_reopens_the_access_log(keepwarm, origin, tmp_path):
    log, rotated = tmp_path / "access.log", tmp_path / "access.log.1"
    proxy = keepwarm({"log": {"access": log}})
    proxy.get(origin.url + "before")
    wait_until(log.read_text)
    log.rename(rotated)
    proxy.process.send_signal(signal.SIGUSR1)
    wait_until(log.exists)
    proxy.get(origin.url + "after")
    assert "/after" in wait_until(log.read_text)
    assert "/after" not in rotated.read_text()


def test_failed_reopening_keeps_the_old_log(keepwarm, origin, tmp_path):
    (tmp_path / "logs").mkdir()
    proxy = keepwarm({"log": {"access": tmp_path / "logs/access.log"}})
    (tmp_path / "logs").rename(tmp_path / "moved")
    proxy.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: "cannot open the access log" in proxy.log())
    proxy.get(origin)
    assert origin.route in wait_until((tmp_path / "moved/access.log").read_text)
