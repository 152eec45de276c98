"""The defaults set no limit that a direct app would not meet, and a dead peer is still found."""

import resource
import socket

import pytest

from support import Gate, both_protocols, respond, respond_chunked, stall, stays, wait_until
from support.clock import Clock
from support.loss import packets_lost
from support.network import TwoHosts

DAY = 86400
QUICK_PROBES = {"defaults": {"tcp_keepalive": "1s"}}


@pytest.fixture
def many_files():
    """Lets the test itself open thousands of sockets."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    if before[1] < 8192:
        pytest.skip("the hard limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_event_streams_leave_room_for_a_post(origin, proxy):
    gate = Gate()
    origin.script(*[respond_chunked(b"data: 1\n\n", gate)] * 140)
    streams = [proxy.start_request("GET", origin) for _ in range(140)]
    assert {stream.response_head().status for stream in streams} == {200}
    assert proxy.post(origin).status == 200
    gate.open()


@pytest.mark.parametrize("settings, dials", [({}, 1200), ({"max_connecting": 32}, 32)])
def test_a_burst_dials_at_once_or_waits_and_is_not_refused(many_files, black_hole, keepwarm,
                                                           settings, dials):
    proxy = keepwarm({"defaults": {"connect_timeout": "5m", **settings}})
    for _ in range(1200):
        last = proxy.start_request("GET", f"http://127.0.0.1:{black_hole.port}/")
    proxy.wait_for(leased=dials, pending=1200 - dials)
    last.give_up()


@both_protocols
def test_an_app_may_wait_as_long_as_it_likes(origin, keepwarm, tmp_path):
    clock, gate = Clock(tmp_path), Gate()
    proxy = keepwarm(env=clock.env)
    origin.script(gate.then(respond()))
    client = proxy.start_request("POST", origin, body=b"data")
    gate.wait_for()
    clock.skip(305)
    assert stays(lambda: proxy.total()["leased"] == 1, seconds=0.1)
    gate.open()
    assert client.response().status == 200


def test_a_tunnel_and_an_upload_may_pause_for_a_day(origin, peer, keepwarm, tmp_path):
    clock = Clock(tmp_path)
    proxy = keepwarm(env=clock.env)
    upload = proxy.connect().send_request("POST", origin, {"Content-Length": 2}).send("a")
    tunnel = proxy.connect()
    assert tunnel.tunnel(peer.authority).status == 200
    far_end = peer.accept()
    wait_until(lambda: origin.requests)
    clock.skip(DAY)
    assert stays(lambda: proxy.total()["leased"] == 1, seconds=0.1)
    tunnel.send("x")
    assert far_end.sock.recv(1) == b"x"
    assert upload.send("b").response().status == 200


def test_a_job_that_runs_once_a_minute_reuses_its_connection(origin, keepwarm, tmp_path):
    clock = Clock(tmp_path)
    proxy = keepwarm(env=clock.env)
    for _ in range(3):
        assert proxy.get(origin).status == 200
        proxy.settle()
        clock.skip(60)
    assert origin.opened == 1


def test_idle_clients_get_the_descriptors_that_the_pool_does_not_use(many_files, origin, keepwarm):
    proxy = keepwarm(prefix=["prlimit", "--nofile=4096"])
    for _ in range(2500):
        proxy.connect().send("G")
    assert proxy.get(origin).status == 200


def test_busy_clients_never_take_the_descriptors_of_their_own_calls(many_files, keepwarm):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as silent:
        proxy = keepwarm(prefix=["prlimit", "--nofile=2400"])
        for _ in range(1300):
            proxy.start_request("GET", f"http://127.0.0.1:{silent.getsockname()[1]}/")
        wait_until(lambda: "new ones wait" in proxy.log())
        proxy.wait_for(pending=0)
        assert stays(lambda: proxy.total()["leased"] > 1100, seconds=0.1)
        assert "keepwarm is out of file descriptors" not in proxy.log()
        proxy.close_clients()


def test_dead_upstreams_are_found_in_a_call_and_a_tunnel(two_hosts, origin, peer, keepwarm):
    proxy, gate = keepwarm(QUICK_PROBES), Gate()
    origin.script(gate.then(respond()))
    call, tunnel = proxy.start_request("POST", origin, body=b"data"), proxy.connect()
    assert tunnel.tunnel(peer.authority).status == 200
    gate.wait_for()
    with packets_lost(origin.port, peer.authority.split(":")[1]):
        assert call.response().status == 504
        with pytest.raises(ConnectionResetError):
            tunnel.sock.recv(1)


def test_dead_clients_are_found_wherever_they_wait(two_hosts, make_origin, keepwarm, free_port):
    port, origin = free_port(), make_origin(host=TwoHosts.THIS)
    proxy = keepwarm({"listen": f"0.0.0.0:{port}", "allow": TwoHosts.OTHER, "connect_ports": "any",
                      **QUICK_PROBES})
    origin.script(stall(), stall())
    with two_hosts.on_other_host():
        waiting, uploading, tunnel = [proxy.connect((TwoHosts.THIS, port)) for _ in range(3)]
    waiting.send_request("GET", origin)
    uploading.send_request("POST", origin, {"Content-Length": 2}).send("a")
    assert tunnel.tunnel(origin.authority).status == 200
    wait_until(lambda: len(origin.requests) == 2)
    with packets_lost(port):
        wait_until(lambda: proxy.stats()["clients"] == 0)


def test_a_dead_client_is_found_after_it_half_closed_its_tunnel(two_hosts, peer, keepwarm):
    proxy = keepwarm(QUICK_PROBES)
    client = proxy.connect()
    assert client.tunnel(peer.authority).status == 200
    client.sock.shutdown(socket.SHUT_WR)
    assert peer.accept().sock.recv(1) == b""
    with packets_lost(proxy.port):
        wait_until(lambda: proxy.stats()["clients"] == 0)
