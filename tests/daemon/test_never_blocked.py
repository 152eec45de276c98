"""Neither a reader of the logs nor a pause of the daemon's own costs an app its answer."""

import contextlib
import fcntl
import json
import os
import pty
import socket
import time

import pytest

from support import Gate, respond, wait_until


def terminal():
    return pty.openpty()


def unix_socket():
    return [end.detach() for end in socket.socketpair()]


@pytest.mark.parametrize("make, reopens", [(terminal, True), (terminal, False), (os.pipe, True),
                                           (os.pipe, False), (unix_socket, True)])
def test_standard_error_that_nobody_reads_costs_only_whole_lines(origin, keepwarm, cleanup, make,
                                                                 reopens):
    reader, writer = make()
    cleanup.callback(os.close, reader)
    cleanup.callback(os.close, writer)
    prefix = []
    if not reopens:  # as when it belongs to another user
        os.fchmod(writer, 0)
        if os.geteuid() == 0:
            prefix = ["setpriv", "--bounding-set=-dac_override"]
    proxy = keepwarm({"log": {"access": "stderr"}, "defaults": {"wire_log": True}},
                     stderr=writer, prefix=prefix)
    client = proxy.connect()

    def both_drop_lines():
        assert {client.get(origin.url + "x" * 1500).status for _ in range(50)} == {200}
        return all(proxy.stats()["log_lines_dropped"].values())

    wait_until(both_drop_lines)
    received = bytearray()
    os.set_blocking(reader, False)

    def caught_up():
        with contextlib.suppress(BlockingIOError):
            while True:
                received.extend(os.read(reader, 1 << 16))
        client.get(origin.url + "last")
        return b'"/last"' in received

    wait_until(caught_up)
    for line in received.decode().split("\n")[:-1]:
        assert json.loads(line) if line.startswith("{") else '"status"' not in line
    with proxy.paused():
        assert not reopens or not fcntl.fcntl(writer, fcntl.F_GETFL) & os.O_NONBLOCK


def test_no_line_is_lost_when_many_requests_end_in_one_turn(origin, keepwarm, tmp_path):
    count, log, gate = 200, tmp_path / "access.log", Gate()
    proxy = keepwarm({"log": {"access": log}, "defaults": {"max_per_route": 1}})
    origin.script(gate.then(respond()))
    clients = [proxy.start_request("GET", origin.url + "x" * 4000) for _ in range(count)]
    proxy.wait_for(pending=count - 1)
    with proxy.paused():
        for client in clients:
            client.reset()
    wait_until(lambda: log.read_text().count("\n") + proxy.stats()["log_lines_dropped"]["access"]
               == count)
    assert log.read_text().count("\n") == count and log.stat().st_size > 256 << 10
    gate.open()


def test_answers_that_came_during_a_pause_beat_their_timeout(origin, keepwarm):
    gate = Gate()
    origin.default = gate.then(respond())
    proxy = keepwarm({"defaults": {"response_timeout": "2s", "max_per_route": 50}})
    clients = [proxy.start_request("POST", origin, body=b"pay") for _ in range(50)]
    gate.wait_for(50)
    with proxy.paused():
        gate.open()
        time.sleep(2.1)
    assert {client.response().status for client in clients} == {200}


def test_a_pause_is_not_counted_against_a_dial(tls_origin, ca, relay, keepwarm):
    slow = relay(tls_origin.port, delay=0.1)
    proxy = keepwarm({"defaults": {"connect_timeout": "2s", "tls": {"ca_file": ca.file}}})
    client = proxy.start_request("POST", f"https://127.0.0.1:{slow.port}/", body=b"pay")
    wait_until(lambda: proxy.total()["requests"] == 1)
    with proxy.paused():
        time.sleep(2.3)
    assert client.response().status == 200
