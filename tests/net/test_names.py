"""From a host name to an address."""

import time

from support import Gate, both_protocols, respond, wait_until
from support.dns import SERVFAIL

NAME = "api.example.test"


def by_name(origin, name=NAME):
    return f"http://{name}:{origin.port}/"


@both_protocols
def test_answer_is_cached_for_its_ttl(origin, keepwarm, dns):
    dns.set(NAME, "127.0.0.1", ttl=60)
    proxy = keepwarm({"defaults": {"ttl": 0}})
    assert [proxy.get(by_name(origin)).status for _ in range(3)] == [200] * 3
    assert (origin.opened, dns.lookups(NAME)) == (3, 1)


def test_name_is_asked_again_after_its_ttl(make_origin, keepwarm, dns, free_port):
    port = free_port()
    old, new = make_origin(port=port), make_origin(host="127.0.0.2", port=port)
    dns.set(NAME, old.host, ttl=1)
    proxy = keepwarm({"defaults": {"ttl": 0}})
    assert proxy.get(by_name(old)).status == 200
    dns.set(NAME, new.host, ttl=1)
    wait_until(lambda: proxy.get(by_name(old)).status != 200 or new.requests)
    assert len(new.requests) == 1


def test_requests_at_once_share_one_query(origin, proxy, dns):
    gate = Gate()
    origin.default = gate.then(respond())
    dns.set(NAME, "127.0.0.1")
    for _ in range(10):
        proxy.start_request("GET", by_name(origin))
    gate.wait_for(10)
    assert dns.lookups(NAME) == 1


def test_addresses_and_configured_hosts_are_never_asked(origin, keepwarm, dns):
    proxy = keepwarm({"dns": {"hosts": {"API.example.test": "127.0.0.1"}}})
    assert [proxy.get(url).status for url in (origin.url, by_name(origin))] == [200, 200]
    assert dns.queries == []


def test_localhost_comes_from_the_hosts_file(origin, proxy):
    assert proxy.get(by_name(origin, "localhost")).status == 200


def test_unknown_name_below_localhost_is_loopback_as_it_is_for_curl(origin, proxy):
    names = ("app.localhost", "a.b.localhost.", "app.notlocalhost")
    assert [proxy.get(by_name(origin, name)).status for name in names] == [200, 200, 502]


def test_connect_to_may_be_a_name(origin, keepwarm, dns):
    dns.set("edge.test", "127.0.0.1")
    proxy = keepwarm({"upstreams": [{"match": NAME, "connect_to": f"edge.test:{origin.port}"}]})
    assert proxy.get(f"http://{NAME}/").status == 200
    assert (origin.requests[0].host, dns.lookups(NAME)) == (NAME, 0)


@both_protocols
def test_next_address_is_tried_when_one_refuses(make_origin, keepwarm, dns, free_port):
    origin = make_origin(host="127.0.0.3", port=free_port())
    addresses = ["::1", "127.0.0.2", "127.0.0.3", "127.0.0.4"]
    dns.set(NAME, *addresses)
    proxy = keepwarm({"defaults": {"ttl": 0}, "dns": {"hosts": {"listed.test": addresses}}})
    for name in (NAME, "listed.test") * 4:
        assert proxy.post(by_name(origin, name)).status == 200


def test_answer_too_large_for_udp_comes_over_tcp(make_origin, proxy, dns, free_port):
    origin = make_origin(host="127.0.1.50", port=free_port())
    dns.set(NAME, *(f"127.0.1.{n}" for n in range(1, 61)))
    assert proxy.get(by_name(origin)).status == 200


def test_unknown_name_is_a_502_until_it_exists(origin, proxy, dns):
    response = proxy.get(by_name(origin))
    assert (response.status, response.error) == (502, "dns_error")
    assert NAME in response.text
    dns.set(NAME, "127.0.0.1")
    wait_until(lambda: proxy.get(by_name(origin)).status == 200)


def test_failing_resolver_and_empty_answer_are_502s(proxy, dns):
    dns.set("empty.test")
    assert proxy.get("http://empty.test/").error == "dns_error"
    dns.rcode = SERVFAIL
    assert proxy.get("http://failing.test/").error == "dns_error"


def test_silent_resolver_is_a_504_and_holds_up_nobody_else(origin, keepwarm, dns):
    dns.silent = True
    proxy = keepwarm({"upstreams": [{"match": NAME, "connect_timeout": "200ms"}]})
    start = time.monotonic()
    stuck = proxy.start_request("GET", "http://stuck.test/")
    response = proxy.get(by_name(origin))
    assert (response.status, response.error) == (504, "dns_timeout")
    assert time.monotonic() - start >= 0.19
    assert proxy.get(origin).status == 200
    stuck.reset()
