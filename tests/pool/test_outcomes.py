"""What the pool learns from the way in which a lease ended, and what it does not."""

import pytest

from support import Gate, both_protocols, hang_up, respond, wait_until
from support.clock import Clock
from support.loss import flows_forgotten, packets_lost, retransmitting_to, still_sending_to


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


@pytest.fixture
def proxy(keepwarm, clock):
    return keepwarm(env=clock.env)


def post_after(proxy, clock, origin, pause):
    """The connection that carried it."""
    proxy.settle()
    clock.skip(pause)
    assert proxy.post(origin).status == 200
    return origin.requests[-1].connection


def test_a_dropped_write_does_not_restart_the_idle_clock(origin, proxy, clock):
    origin.default = respond(headers={"Keep-Alive": "timeout=100"})
    first = post_after(proxy, clock, origin, 0)
    clock.skip(60)
    with proxy.paused():
        proxy.start_request("POST", origin, body=b"late").give_up()
    proxy.wait_for(abandoned=1, available=1)
    assert post_after(proxy, clock, origin, 40) is not first


@both_protocols
def test_a_crash_after_some_work_teaches_nothing_about_idleness(origin, proxy, clock):
    for pause in 0, 10, 10:
        post_after(proxy, clock, origin, pause)
    gate = Gate()
    origin.script(gate.then(hang_up()))
    clock.skip(5)
    client = proxy.start_request("POST", origin, body=b"data")
    gate.wait_for()
    clock.skip(1)
    gate.open()
    assert client.response().status == 502

    assert post_after(proxy, clock, origin, 0) is post_after(proxy, clock, origin, 5)
    assert proxy.route(origin)["learned_idle_timeout_seconds"] is None


def test_a_firewall_that_forgets_flows_costs_a_route_one_write(two_hosts, origin, proxy, clock):
    for pause in 0, 4, 4:
        post_after(proxy, clock, origin, pause)
    with flows_forgotten(*origin.connections):
        clock.skip(4)
        client = proxy.start_request("POST", origin, body=b"lost")
        wait_until(lambda: retransmitting_to(origin.port))
        client.close()
        proxy.wait_for(leased=0, available=0)
    used = {post_after(proxy, clock, origin, pause) for pause in (0, 4, 4, 4, 200, 200, 4)}
    assert len(used) == 7 and b"lost" not in [request.body for request in origin.requests]


def test_that_also_holds_while_the_app_of_the_lost_write_still_waits(two_hosts, origin, proxy,
                                                                     clock):
    for pause in 0, 4, 4:
        post_after(proxy, clock, origin, pause)
    with flows_forgotten(*origin.connections):
        clock.skip(4)
        client = proxy.start_request("POST", origin, body=b"held up")
        wait_until(lambda: retransmitting_to(origin.port))
        clock.skip(2)
        proxy.wait_for(leased=1, available=0)
        used = set()
        for _ in range(3):
            assert proxy.post(origin).status == 200
            used.add(origin.requests[-1].connection)
            proxy.wait_for(leased=1)
            clock.skip(4)
        assert len(used) == 3
    assert client.response().status == 200
    assert [request.body for request in origin.requests].count(b"held up") == 1


def test_a_get_leaves_a_connection_that_a_firewall_has_forgotten(two_hosts, origin, proxy, clock):
    proxy.get(origin)
    with flows_forgotten(*origin.connections):
        clock.skip(4)
        assert proxy.get(origin).status == 200
    assert (proxy.route(origin)["retries"], len(origin.requests)) == (1, 2)


@both_protocols
def test_gets_stop_waiting_on_a_firewall_that_keeps_forgetting(two_hosts, origin, keepwarm, clock):
    proxy = keepwarm({"defaults": {"validate_timeout": "100ms"}}, env=clock.env)

    def get_after_a_pause():
        proxy.settle()
        clock.skip(4)
        assert proxy.get(origin).status == 200

    proxy.get(origin)
    for _ in range(5):
        with flows_forgotten(*origin.connections):
            get_after_a_pause()
    assert (proxy.route(origin)["retries"], origin.opened) == (2, 6)

    # Once the firewall is gone, a later trial finds that out.
    for _ in range(16):
        get_after_a_pause()
    assert origin.requests[-1].connection is origin.requests[-3].connection


@pytest.mark.parametrize("protocol", ["2"])
def test_a_write_is_taken_back_although_a_download_is_under_way(two_hosts, origin, keepwarm):
    proxy = keepwarm({"defaults": {"validate_after_inactivity": "off",
                                   "learn_idle_timeout": False}})
    gates = Gate(), Gate()
    origin.script(*(gate.then(respond()) for gate in gates))
    download = proxy.start_request("GET", origin)
    gates[0].wait_for()
    earlier_write = proxy.start_request("POST", origin, body=b"first")
    gates[1].open()
    assert (earlier_write.response().status, origin.opened) == (200, 2)

    with packets_lost(origin.port):
        client = proxy.start_request("POST", origin, body=b"late")
        wait_until(lambda: retransmitting_to(origin.port))
        client.close()
        wait_until(lambda: not still_sending_to(origin.port))
    gates[0].open()
    assert (download.response().status, proxy.post(origin).status) == (200, 200)
    assert b"late" not in [request.body for request in origin.requests]


@pytest.mark.parametrize("protocol", ["2"])
@pytest.mark.parametrize("settings, connections", [
    ({}, 4), ({"max_per_route": 2}, 2), ({"abandoned_writes": "send"}, 1)])
def test_writes_share_a_connection_only_if_they_must_or_may(origin, keepwarm, settings,
                                                            connections):
    gate = Gate()
    origin.default = gate.then(respond())
    proxy = keepwarm({"defaults": settings})
    clients = [proxy.start_request(method, origin, body=b"") for method in ("POST", "GET") * 3]
    gate.wait_for(6)
    gate.open()
    assert ({client.response().status for client in clients}, origin.opened) == ({200}, connections)
