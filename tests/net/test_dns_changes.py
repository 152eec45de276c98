"""Following a name as its addresses change, and racing them when some are dead."""

import contextlib

import pytest
from support import Gate, both_protocols, respond, wait_until
from support.clock import Clock
from support.dns import AAAA, A, SERVFAIL, DnsStub
from support.ports import BlackHole, has_ipv6_loopback

NAME = "api.example.test"
OLD, NEW = "127.0.0.2", "127.0.0.3"


@pytest.fixture
def port(free_port):
    return free_port()


@pytest.fixture
def url(port):
    return f"http://{NAME}:{port}/"


@pytest.fixture
def origin_at(make_origin, port):
    """origin_at(address) answers with its address."""
    def make(address):
        origin = make_origin(host=address, port=port)
        origin.default = respond(body=address.encode())
        return origin
    return make


def served_by(proxy, url):
    response = proxy.post(url)
    assert response.status == 200, response
    return response.text


def keep_calling(proxy, url, dns, lookups):
    """Steady traffic, until the name has been looked up so many more times."""
    goal = dns.lookups(NAME) + lookups
    wait_until(lambda: served_by(proxy, url) and dns.lookups(NAME) >= goal)


@both_protocols
def test_traffic_follows_a_name_that_moves(origin_at, dns, url, proxy):
    old, _ = origin_at(OLD), origin_at(NEW)
    dns.set(NAME, OLD, ttl=1)
    assert served_by(proxy, url) == OLD

    dns.set(NAME, NEW, ttl=1)
    wait_until(lambda: served_by(proxy, url) == NEW, timeout=30)
    wait_until(lambda: old.open_now == 0)
    assert proxy.closed(url.rstrip("/")) == {"dns_changed": 1}


def test_a_request_under_way_outlives_its_address(origin_at, dns, url, proxy):
    old, _, gate = origin_at(OLD), origin_at(NEW), Gate()
    old.script(gate.then(respond(body=b"finished")))
    dns.set(NAME, OLD, ttl=1)
    client = proxy.connect().send_request("POST", url, body=b"data")
    gate.wait_for()

    dns.set(NAME, NEW, ttl=1)
    wait_until(lambda: served_by(proxy, url) == NEW and
               dns.lookups(NAME) > 2 and old.open_now == 1, timeout=30)
    gate.open()
    assert client.response().text == "finished"
    wait_until(lambda: old.open_now == 0)


def test_no_request_goes_to_an_address_that_the_latest_answer_lacks(origin_at, dns, url, keepwarm,
                                                                    tmp_path):
    origin_at(OLD), origin_at(NEW)
    clock = Clock(tmp_path)
    proxy = keepwarm({"defaults": {"learn_idle_timeout": False}}, env=clock.env)
    dns.set(NAME, OLD, ttl=30)
    assert served_by(proxy, url) == OLD
    dns.set(NAME, NEW, ttl=30)
    clock.skip(30)
    proxy.wait_closed(url.rstrip("/"), dns_changed=1)
    assert (served_by(proxy, url), dns.lookups(NAME)) == (NEW, 2)


def test_a_warm_route_is_refreshed_with_no_request_to_prompt_it(origin_at, dns, url, proxy):
    origin_at(OLD)
    dns.set(NAME, OLD, ttl=1)
    assert served_by(proxy, url) == OLD
    wait_until(lambda: dns.lookups(NAME) >= 3)


@pytest.mark.parametrize("fault", [{"silent": True}, {"rcode": SERVFAIL}], ids=["mute", "failing"])
def test_the_last_answer_stands_while_the_resolver_is_down(origin_at, dns, url, proxy, fault):
    origin = origin_at(OLD)
    dns.set(NAME, OLD, ttl=1)
    assert served_by(proxy, url) == OLD

    vars(dns).update(fault)
    keep_calling(proxy, url, dns, lookups=2)
    origin.default = respond(body=b"dialled", headers={"Connection": "close"})
    assert {served_by(proxy, url) for _ in range(3)} == {"dialled"}
    assert origin.opened == 3


def test_new_connections_are_spread_over_the_addresses(origin_at, dns, url, keepwarm):
    origins = [origin_at(f"127.0.0.{last}") for last in (2, 3, 4)]
    dns.set(NAME, *(origin.host for origin in origins))
    proxy = keepwarm({"defaults": {"ttl": 0}})
    assert {served_by(proxy, url) for _ in range(9)} == {origin.host for origin in origins}
    assert min(len(origin.requests) for origin in origins) >= 2


@pytest.mark.parametrize("dead", [NEW, "::1"])
def test_a_dead_address_does_not_hold_up_a_live_one(cleanup, origin_at, dns, port, url, keepwarm,
                                                    dead):
    if dead == "::1" and not has_ipv6_loopback():
        pytest.skip("this machine has no IPv6")
    cleanup.enter_context(contextlib.closing(BlackHole(dead, port)))
    origin_at(OLD)
    dns.set(NAME, dead, OLD)
    proxy = keepwarm({"defaults": {"ttl": 0, "connect_timeout": "5m"}})
    descriptors = proxy.descriptors()
    assert {served_by(proxy, url) for _ in range(4)} == {OLD}
    wait_until(lambda: proxy.descriptors() <= descriptors)  # the losers of each race are closed


def test_an_address_that_failed_is_avoided_for_a_while(origin_at, dns, url, keepwarm):
    origin_at(OLD)
    dns.set(NAME, NEW, OLD)
    proxy = keepwarm({"defaults": {"ttl": 0}})
    assert {served_by(proxy, url) for _ in range(2)} == {OLD}

    origin_at(NEW)
    assert {served_by(proxy, url) for _ in range(4)} == {OLD}


def test_a_changed_resolv_conf_is_noticed(two_hosts, cleanup, tmp_path, origin_at, url, keepwarm):
    for server, answer in ("127.0.0.51", OLD), ("127.0.0.52", NEW):
        origin_at(answer)
        cleanup.enter_context(contextlib.closing(DnsStub(server, 53))).set(NAME, answer, ttl=1)
    file = tmp_path / "resolv.conf"
    file.write_text("nameserver 127.0.0.51\n")
    with_that_file = ["unshare", "--mount", "sh", "-c",
                      'mount --bind "$0" /etc/resolv.conf && exec "$@"', file]
    proxy = keepwarm({"dns": {"servers": []}, "defaults": {"ttl": 0}}, prefix=with_that_file)
    assert served_by(proxy, url) == OLD

    file.write_text("# moved\nnameserver 127.0.0.52\n")
    wait_until(lambda: served_by(proxy, url) == NEW, timeout=30)


def test_resolver_that_drops_aaaa_queries_holds_no_request_up(origin_at, dns, url, keepwarm):
    origin_at(OLD)
    dns.set(NAME, OLD)
    dns.ignored = [AAAA]
    assert served_by(keepwarm({"defaults": {"connect_timeout": "3s"}}), url) == OLD


def test_a_busy_name_is_refreshed_though_no_connection_stays_open(origin_at, dns, url, proxy):
    origin_at(OLD).default = respond(headers={"Connection": "close"})
    dns.set(NAME, OLD, ttl=1)
    assert {proxy.post(url).status for _ in range(2)} == {200}
    lookups = dns.lookups(NAME)
    wait_until(lambda: dns.lookups(NAME) >= lookups + 2)


@pytest.mark.parametrize("kind, live, others",
                         [(A, OLD, ["::1"]), (A, OLD, []), (AAAA, "::1", [OLD])])
def test_each_family_keeps_its_last_answer_when_its_query_fails(origin_at, dns, url, proxy, kind,
                                                                live, others):
    if live == "::1" and not has_ipv6_loopback():
        pytest.skip("this machine has no IPv6")
    origin_at(live).default = respond(body=b"dialled", headers={"Connection": "close"})
    dns.set(NAME, live, *others, ttl=1)
    assert {served_by(proxy, url) for _ in range(2)} == {"dialled"}

    dns.failed = [kind]
    wait_until(lambda: served_by(proxy, url) and "cannot refresh" in proxy.log())
    assert {served_by(proxy, url) for _ in range(3)} == {"dialled"}


def test_a_family_that_failed_at_first_is_soon_asked_again(origin_at, dns, url, proxy):
    origin_at(OLD)
    dns.set(NAME, OLD, "::1", ttl=3600)
    dns.failed = [A]
    assert proxy.get(url).status == 502
    dns.failed = []
    wait_until(lambda: proxy.get(url).status == 200)


def test_a_family_that_is_withdrawn_is_left(origin_at, dns, url, keepwarm):
    if not has_ipv6_loopback():
        pytest.skip("this machine has no IPv6")
    origin_at(OLD), origin_at("::1")
    dns.set(NAME, "::1", ttl=1)
    proxy = keepwarm({"defaults": {"ttl": 0}})
    assert served_by(proxy, url) == "::1"
    dns.set(NAME, OLD, ttl=1)
    wait_until(lambda: {served_by(proxy, url) for _ in range(3)} == {OLD})
