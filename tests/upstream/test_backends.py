"""A route with several backends, or one behind a balancer: a sick one must not make luck sticky."""

import collections
import time

import pytest
from hyperframe.frame import GoAwayFrame, SettingsFrame

from support import Gate, both_protocols, hang_up, respond, stall, wait_until
from support.clock import Clock

URL = "http://api.example.test/"
ROUTE = "http://api.example.test:80"
SECURE_URL = "https://api.example.test/"


@pytest.fixture
def pair(make_origin):
    """A sick origin, which the first dial reaches, and a healthy one."""
    return make_origin(), make_origin()


@pytest.fixture
def balancing(keepwarm, ca):
    def start(origins, env=None, **settings):
        return keepwarm({"upstreams": [{
            "match": "api.example.test", "connect_to": [each.authority for each in origins],
            "tls": {"ca_file": ca.file}, **settings}]}, env=env)
    return start


def statuses(proxy, count, url=URL):
    """With no body, so that an error leaves the connection in the pool."""
    return collections.Counter(proxy.post(url, b"").status for _ in range(count))


def ejected(proxy):
    return [each["address"] for each in proxy.route(ROUTE)["backends"] if each["ejected"]]


def test_entries_of_connect_to_share_the_load(pair, balancing):
    gate = Gate()
    for origin in pair:
        origin.default = gate.then(respond())
    proxy = balancing(pair)
    clients = [proxy.start_request("GET", URL) for _ in range(6)]
    gate.wait_for(6)
    assert proxy.route(ROUTE)["backends"] == [
        {"address": each.authority, "leased": 3, "available": 0, "ejected": False,
         "name": each.authority, "last_failure": None} for each in pair]
    gate.open()
    assert {client.response().status for client in clients} == {200}


def test_dials_under_way_count_toward_a_backends_share(peer, tls_origin, balancing):
    gate = Gate()
    tls_origin.default = gate.then(respond())
    proxy = balancing([peer, tls_origin], http_version="1.1")
    for held in (1, 2, 3):
        for _ in range(2):
            proxy.start_request("GET", SECURE_URL)
        peer.accept()  # this handshake never ends
        gate.wait_for(held)


@both_protocols
@pytest.mark.parametrize("status", [502, 503, 504])
def test_backend_that_answers_badly_is_ejected(pair, balancing, status):
    pair[0].default = respond(status)
    proxy = balancing(pair)
    assert statuses(proxy, 30) == {status: 5, 200: 25}
    assert ejected(proxy) == [pair[0].authority]
    assert (proxy.closed(ROUTE), proxy.route(ROUTE)["retries"]) == ({"ejected": 1}, 0)


def test_address_that_accepts_and_hangs_up_is_ejected(make_origin, free_port, dns, keepwarm):
    port = free_port()
    sick, healthy = (make_origin(host=host, port=port) for host in ("127.0.0.2", "127.0.0.3"))
    sick.default = hang_up()
    dns.set("api.example.test", sick.host, healthy.host)
    proxy = keepwarm({"defaults": {"ttl": 0}})
    assert statuses(proxy, 30, f"http://api.example.test:{port}/") == {502: 5, 200: 25}


def test_backend_that_refuses_connections_is_ejected(pair, balancing):
    pair[0].stop_listening()
    proxy = balancing(pair, ttl=0)
    assert statuses(proxy, 25) == {200: 25}
    assert ejected(proxy) == [pair[0].authority]


@pytest.mark.parametrize("protocol", ["2"])
def test_backend_that_goes_away_before_any_request_is_ejected(peer, origin, balancing):
    proxy = balancing([peer, origin], eject_after=1)
    client = proxy.start_request("POST", URL, body=b"data")
    peer.accept().send(SettingsFrame().serialize() + GoAwayFrame().serialize())
    assert client.response().status == 200
    assert ejected(proxy) == [peer.authority]


@pytest.mark.parametrize("protocol", ["2"])
def test_connection_that_opens_as_its_backend_is_ejected_is_not_kept(peer, origin, balancing):
    gate = Gate()
    origin.default = gate.then(respond())
    proxy = balancing([peer, origin], eject_after=1, max_requests=2)
    clients = [proxy.start_request("GET", URL) for _ in range(5)]
    slow, failing = peer.accept(), peer.accept()
    failing.close()
    wait_until(lambda: ejected(proxy))
    gate.wait_for(4)
    slow.send(SettingsFrame().serialize())
    wait_until(lambda: proxy.route(ROUTE)["opened"] == 3)
    slow.close()  # the first reason is the one that counts
    wait_until(lambda: proxy.closed(ROUTE).get("ejected") == 1)
    gate.open()
    assert sorted(client.response().status for client in clients) == [200] * 4 + [502]


def test_backend_that_never_answers_is_ejected(pair, balancing):
    pair[0].default = stall()
    proxy = balancing(pair, response_timeout="500ms", eject_after=1, ttl=0)
    assert statuses(proxy, 6) == {504: 1, 200: 5}


def test_other_statuses_say_nothing_of_a_backend(pair, balancing):
    pair[0].default = respond(500)
    assert statuses(balancing(pair), 12) == {500: 12}


def test_ejection_can_be_turned_off(pair, balancing):
    pair[0].default = respond(503)
    assert statuses(balancing(pair, eject_after="off"), 12) == {503: 12}
    assert pair[0].opened == 1


def test_last_backend_in_use_is_never_ejected(pair, balancing):
    for origin in pair:
        origin.default = respond(503)
    proxy = balancing(pair)
    assert statuses(proxy, 30) == {503: 30}
    assert ejected(proxy) == [pair[0].authority]


def test_ejected_backend_is_tried_before_a_request_would_fail(pair, balancing):
    pair[0].script(respond(503))
    proxy = balancing(pair, eject_after=1, ttl=0)
    assert [proxy.post(URL).status for _ in range(2)] == [503, 200]
    pair[1].stop_listening()
    assert proxy.post(URL).status == 200
    assert len(pair[0].requests) == 2


@pytest.mark.parametrize("status, out", [(200, False), (503, True)], ids=["well", "still sick"])
def test_ejected_backend_gets_the_next_new_connection_after_a_pause(pair, balancing, tmp_path,
                                                                    status, out):
    clock = Clock(tmp_path)
    pair[0].default = respond(503)
    proxy = balancing(pair, env=clock.env, eject_after=2, ttl=0)
    assert statuses(proxy, 8) == {503: 2, 200: 6}
    pair[0].default = respond(status)
    clock.skip(10)
    assert statuses(proxy, 6)[503] == out
    assert (len(pair[0].requests), bool(ejected(proxy))) == (3 if out else 5, out)


def test_failed_handshake_moves_on_to_the_next_backend(make_origin, ca, balancing):
    wrong = make_origin(tls=ca.server_context("other.test"))
    right = make_origin(tls=ca.server_context())
    assert statuses(balancing([wrong, right], ttl=0), 4, SECURE_URL) == {200: 4}
    assert (wrong.opened, len(wrong.requests)) == (1, 0)


def test_handshake_that_hangs_leaves_time_for_the_next_backend(tls_origin, relay, balancing):
    proxy = balancing([relay(tls_origin.port, delay=60), tls_origin], connect_timeout="3s")
    assert proxy.post(SECURE_URL).status == 200


def test_no_time_is_kept_for_a_family_that_this_host_lacks(two_hosts, peer, dns, keepwarm):
    dns.set("api.example.test", "2001:db8::1", "127.0.0.1")
    url = f"https://api.example.test:{peer.authority.split(':')[1]}/"
    proxy = keepwarm({"defaults": {"connect_timeout": "1s"}})
    client = proxy.start_request("GET", url)
    peer.accept().close()
    assert client.response().status == 502
    began = time.monotonic()
    assert proxy.get(url).status == 504
    assert time.monotonic() - began > 0.9


def test_a_pause_of_the_daemon_leaves_time_for_the_next_backend(peer, tls_origin, balancing):
    proxy = balancing([peer, tls_origin], connect_timeout="2s")
    client = proxy.start_request("GET", SECURE_URL)
    first = peer.accept()
    with proxy.paused():
        first.close()
        time.sleep(2)
    assert client.response().status == 200


def test_replay_prefers_another_backend(pair, balancing):
    pair[0].script(respond(), hang_up())
    proxy = balancing([pair[0], pair[1], pair[0]])
    assert [proxy.get(URL).status for _ in range(2)] == [200, 200]
    assert [len(origin.requests) for origin in pair] == [2, 1]


def test_tunnel_moves_on_to_the_next_backend(origin, free_port, keepwarm):
    proxy = keepwarm({"upstreams": [
        {"match": "*", "connect_to": [f"127.0.0.1:{free_port()}", origin.authority]}]})
    assert proxy.connect().tunnel("api.example.test:443").status == 200


@both_protocols
def test_connection_to_a_draining_node_is_replaced(origin, proxy):
    proxy.get(origin)
    origin.default = lambda exchange: respond(
        503 if exchange.connection is origin.connections[0] else 200)(exchange)
    assert statuses(proxy, 30, origin) == {503: 3, 200: 27}
    assert proxy.closed(origin) == {"ejected": 1}


def test_origin_that_sheds_load_gets_no_storm_of_handshakes(origin, proxy):
    origin.default = respond(503)
    client = proxy.connect()
    assert {client.post(origin).status for _ in range(300)} == {503}
    assert origin.opened <= 5  # one more after each pause of 10 s


def test_connect_to_is_printed_as_it_was_written(keepwarm):
    written = ["a.test:1", ["a.test:1", "b.test"], "off"]
    proxy = keepwarm({"upstreams": [{"match": f"host{number}.test", "connect_to": value}
                                    for number, value in enumerate(written)]})
    assert [rule["connect_to"] for rule in proxy.admin_json("/config")["upstreams"]] == written
