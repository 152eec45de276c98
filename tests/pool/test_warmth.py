"""min_idle keeps connections ready, and TTL jitter keeps them from expiring together."""

import contextlib
import time

from support import Gate, both_protocols, respond, stays, wait_until
from support.clock import Clock
from support.server import Server


def warming(origin, count, **settings):
    return {"upstreams": [{"match": origin.authority, "min_idle": count, **settings}]}


def test_a_named_host_is_warm_before_its_first_request(origin, keepwarm):
    proxy = keepwarm(warming(origin, 3))
    proxy.wait_for(available=3)
    wait_until(lambda: origin.opened == 3)
    assert stays(lambda: origin.opened == 3) and not origin.requests
    assert proxy.post(origin).status == 200
    assert proxy.route(origin)["reused"] == 1


@both_protocols
def test_warming_includes_the_tls_handshake(tls_origin, ca, keepwarm):
    proxy = keepwarm(warming(tls_origin, 1, scheme="https", tls={"ca_file": ca.file}))
    proxy.wait_for(available=1)
    wait_until(lambda: tls_origin.connections and tls_origin.connections[0].tls_version)
    assert proxy.post(f"http://{tls_origin.authority}/").status == 200
    assert tls_origin.requests[0].connection is tls_origin.connections[0]


def test_other_hosts_are_warmed_after_first_use(origin, keepwarm):
    proxy = keepwarm({"defaults": {"min_idle": 3}})
    assert stays(lambda: proxy.total()["opened"] == 0)
    assert proxy.get(origin).status == 200
    wait_until(lambda: proxy.total()["available"] >= 3)


def test_warm_connections_are_replaced_when_the_origin_closes_them(origin, keepwarm):
    proxy = keepwarm(warming(origin, 2))
    wait_until(lambda: origin.opened == 2)
    origin.hang_up_all()
    proxy.wait_for(opened=4, available=2)


def test_warm_connections_are_replaced_when_they_expire(origin, keepwarm, tmp_path):
    clock = Clock(tmp_path)
    proxy = keepwarm(warming(origin, 2, ttl="1m"), env=clock.env)
    proxy.wait_for(opened=2, available=2)
    clock.skip(60)
    proxy.wait_for(opened=4, available=2)
    assert proxy.closed(origin) == {"ttl": 2}


def test_a_hint_also_covers_warm_connections_that_were_never_used(origin, keepwarm):
    origin.default = respond(headers={"Keep-Alive": "timeout=1"})
    proxy = keepwarm(warming(origin, 3))
    wait_until(lambda: origin.opened == 3)
    assert proxy.post(origin).status == 200
    wait_until(lambda: all(connection.closed for connection in origin.connections[:3]))
    assert set(proxy.closed(origin)) == {"keep_alive_hint"}


def test_warming_never_keeps_a_request_waiting(origin, make_origin, keepwarm):
    proxy = keepwarm({"limits": {"max_total": 2}, **warming(origin, 2)})
    proxy.wait_for(available=2)
    busy, gate = make_origin(), Gate()
    busy.default = gate.then(respond())
    clients = [proxy.connect().send_request("GET", busy) for _ in range(6)]
    gate.wait_for(2)
    gate.open()
    assert {client.response().status for client in clients} == {200}
    assert busy.opened == 2


def test_a_warming_dial_that_hangs_gives_up_its_slot(black_hole, origin, keepwarm):
    proxy = keepwarm({"limits": {"max_total": 1}, **warming(black_hole, 1, connect_timeout="5m")})
    assert proxy.get(origin).status == 200


def test_two_warm_routes_do_not_fight_over_max_total(make_origin, keepwarm):
    first, second = make_origin(), make_origin()
    proxy = keepwarm({"limits": {"max_total": 3},
                      "upstreams": [{"match": [first.authority, second.authority], "min_idle": 2}]})
    proxy.wait_for(available=3)
    assert stays(lambda: first.opened + second.opened <= 3, seconds=0.5)


def test_warming_backs_off_while_the_upstream_is_down(tls_origin, ca, keepwarm):
    trusted = tls_origin.tls
    tls_origin.tls = ca.server_context("other.example.test")
    proxy = keepwarm(warming(tls_origin, 2, scheme="https", tls={"ca_file": ca.file}))
    wait_until(lambda: tls_origin.opened)
    start = time.monotonic()
    time.sleep(1)
    assert tls_origin.opened <= 8 * (time.monotonic() - start)

    tls_origin.tls = trusted
    proxy.wait_for(available=2)


def test_warming_does_not_spin_on_an_origin_that_accepts_and_hangs_up(origin, keepwarm):
    start = time.monotonic()
    keepwarm(warming(origin, 1))
    while time.monotonic() < start + 1.5:
        origin.hang_up_all()
        time.sleep(0.005)
    assert origin.opened <= 8 * (time.monotonic() - start)


def test_warming_does_not_spin_on_an_origin_that_speaks_first(cleanup, keepwarm):
    def turn_away(sock):
        with sock:
            sock.send(b"HTTP/1.1 503 Busy\r\n\r\n")

    server = cleanup.enter_context(contextlib.closing(Server(turn_away)))
    start = time.monotonic()
    proxy = keepwarm({"upstreams": [{"match": f"127.0.0.1:{server.port}", "min_idle": 1}]})
    assert stays(lambda: proxy.total()["opened"] <= 2 + 4 * (time.monotonic() - start), seconds=0.5)


def test_a_rule_that_upgrades_port_80_is_warm_from_the_start(tls_origin, ca, keepwarm):
    proxy = keepwarm({"upstreams": [{
        "match": "api.example.test:80", "scheme": "https", "connect_to": tls_origin.authority,
        "min_idle": 1, "tls": {"ca_file": ca.file}}]})
    proxy.wait_for(available=1)
    assert proxy.get("http://api.example.test/").status == 200
    assert proxy.route("https://api.example.test:443")["reused"] == 1


def test_a_late_response_does_not_warm_a_host_that_a_reload_denied(origin, keepwarm):
    gate = Gate()
    origin.script(gate.then(respond()))
    proxy = keepwarm()
    client = proxy.start_request("GET", origin)
    gate.wait_for()
    assert proxy.reload({"defaults": {"deny": True, "min_idle": 1}}).status == 200
    gate.open()
    assert client.response().status == 200
    assert stays(lambda: origin.opened == 1)


def test_connections_of_one_age_expire_apart(origin, keepwarm):
    proxy = keepwarm({"defaults": {"ttl": "5s"}})
    start, gate, clients = time.monotonic(), Gate(), []
    origin.default = gate.then(respond())
    for count in range(1, 21):
        clients.append(proxy.connect().send_request("GET", origin))
        gate.wait_for(count)
    gate.open()
    assert {client.response().status for client in clients} == {200}

    def a_younger_one_went_first():
        youngest_first = [is_gone(exchange) for exchange in reversed(gate.arrivals)]
        return youngest_first != sorted(youngest_first)

    wait_until(a_younger_one_went_first)
    assert time.monotonic() - start >= 4.5
    proxy.wait_for(available=0)
    assert proxy.closed(origin) == {"ttl": 20}


def is_gone(exchange):
    """By the kernel's word, which no delay in the origin's threads can reorder."""
    try:
        return exchange.abandoned()
    except OSError:
        return True
