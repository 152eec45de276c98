"""Staying calm when an upstream is cold, down, or back."""

import threading

from support import Gate, both_protocols, respond, stays, wait_until


def send_many(proxy, target, count):
    return [proxy.connect().send_request("POST", target, body=b"data") for _ in range(count)]


def outcomes(clients):
    return {(response.status, response.error) for response in (c.response() for c in clients)}


def test_a_storm_of_cold_requests_is_held_to_max_connecting(tls_origin, ca, keepwarm):
    proxy = keepwarm({"defaults": {"max_connecting": 8, "connect_timeout": "1m",
                                   "tls": {"ca_file": ca.file}}})
    shake_hands = threading.Event()
    tls_origin.tls.sni_callback = lambda *_: shake_hands.wait(60) and None
    clients = send_many(proxy, tls_origin, 300)
    proxy.wait_for(leased=8, pending=292)
    wait_until(lambda: tls_origin.opened >= 8)
    assert stays(lambda: tls_origin.opened == 8)

    shake_hands.set()
    assert outcomes(clients) == {(200, None)}
    assert len(tls_origin.requests) == 300


def test_max_connecting_limits_dials_and_not_connections(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_connecting": 1}})
    gate = Gate()
    origin.default = gate.then(respond())
    clients = send_many(proxy, origin, 10)
    gate.wait_for(10)
    gate.open()
    assert outcomes(clients) == {(200, None)}


@both_protocols
def test_waiters_learn_of_a_dead_upstream_together(black_hole, keepwarm):
    # One time-out after another would take 50 s, and end in lease time-outs.
    proxy = keepwarm({"defaults": {"max_connecting": 1, "connect_timeout": "500ms",
                                   "lease_timeout": "5s"}})
    assert outcomes(send_many(proxy, black_hole, 100)) == {(504, "connection_timeout")}


def test_a_small_pool_needs_no_more_time_to_learn_of_it(black_hole, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1, "connect_timeout": "1s",
                                   "lease_timeout": "2500ms"}})
    assert outcomes(send_many(proxy, black_hole, 10)) == {(504, "connection_timeout")}


def test_every_waiter_is_told_the_real_cause(tls_origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 2}})  # it doesn't trust the origin's CA
    assert outcomes(send_many(proxy, tls_origin, 30)) == {(502, "tls_certificate_error")}


@both_protocols
def test_the_first_request_after_an_outage_succeeds(make_origin, free_port, keepwarm):
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    proxy = keepwarm({"upstreams": [{"match": f"127.0.0.1:{port}", "min_idle": 1}]})
    assert outcomes(send_many(proxy, url, 50)) == {(502, "connection_refused")}

    make_origin(port=port)
    assert proxy.post(url).status == 200


def test_a_dial_left_hanging_by_an_outage_does_not_fail_the_next_request(tls_origin, ca, keepwarm):
    back, hanging = threading.Event(), []

    def hang_while_down(*_):
        if not back.is_set():
            hanging.append(True)
            tls_origin.ending.wait(60)

    tls_origin.tls.sni_callback = hang_while_down
    proxy = keepwarm({"upstreams": [{"match": tls_origin.authority, "scheme": "https",
                                     "min_idle": 1, "connect_timeout": "1s",
                                     "tls": {"ca_file": ca.file}}]})
    wait_until(lambda: len(hanging) >= 2)
    back.set()
    assert proxy.post(tls_origin).status == 200


def test_a_live_connection_stays_in_use_when_dials_fail(origin, proxy):
    gate = Gate()
    origin.script(gate.then(respond()))
    first = send_many(proxy, origin, 1)
    gate.wait_for()
    origin.stop_listening()
    assert proxy.post(origin).error == "connection_refused"

    gate.open()
    assert outcomes(first) == {(200, None)}
    assert proxy.post(origin).status == 200


def test_a_dial_that_nobody_waits_for_gives_up_its_slot(black_hole, origin, keepwarm):
    proxy = keepwarm({"limits": {"max_total": 1}, "defaults": {"connect_timeout": "5m"}})
    client = proxy.start_request("GET", black_hole)
    proxy.wait_for(leased=1)
    other = proxy.start_request("GET", origin)
    proxy.wait_for(pending=1)
    client.give_up()
    assert other.response().status == 200


def test_an_outage_leaves_other_routes_alone(black_hole, origin, keepwarm):
    proxy = keepwarm({"limits": {"max_total": 8},
                      "defaults": {"max_connecting": 4, "connect_timeout": "1m"}})
    stuck = [proxy.connect().send_request("GET", black_hole) for _ in range(50)]
    proxy.wait_for(leased=4, pending=46)
    assert {proxy.post(origin).status for _ in range(5)} == {200}
    stuck.pop().give_up()
    for client in stuck:
        client.reset()
    proxy.wait_for(pending=0)
