"""What a client on another host may reach. Each test has two hosts and a network to itself."""

import pytest

from support import Gate, respond, stays
from support.network import TwoHosts

pytestmark = pytest.mark.usefixtures("two_hosts")


@pytest.fixture
def shared(keepwarm, free_port, two_hosts):
    """shared(config) gives a daemon that serves the network, and a way to connect from afar."""
    def start(config=None, allow=True):
        port = free_port()
        allowed = {"allow": ["127.0.0.0/8", TwoHosts.OTHER]} if allow else {}
        proxy = keepwarm({"listen": f"0.0.0.0:{port}", **allowed, **(config or {})})
        proxy.port = port

        def from_afar():
            with two_hosts.on_other_host():
                return proxy.connect((TwoHosts.THIS, port))
        return proxy, from_afar
    return start


@pytest.fixture
def public(make_origin):
    return make_origin(host=TwoHosts.THIS)


def test_other_hosts_are_not_allowed_by_default(shared, public):
    _, from_afar = shared(allow=False)
    assert from_afar().get(public).status == 403
    assert public.opened == 0


def test_allowed_host_shares_the_pool(shared, public):
    proxy, from_afar = shared()
    assert [client.get(public).status for client in (from_afar(), proxy.connect())] == [200, 200]
    assert public.opened == 1


def test_loopback_is_out_of_reach_however_it_is_written(shared, make_origin, dns, free_port):
    port = free_port()
    origins = [make_origin(host=host, port=port)
               for host in ("127.0.0.1", "127.0.0.2", "::1", TwoHosts.THIS_LINK_LOCAL)]
    dns.set("inside.test", "127.0.0.1")
    dns.set("mapped.test", "::ffff:127.0.0.1")
    _, from_afar = shared({"connect_ports": "any"})

    for host in ("127.0.0.1", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "[::]",
                 "localhost", "inside.test", "mapped.test", TwoHosts.THIS_LINK_LOCAL):
        for response in (from_afar().get(f"http://{host}:{port}/"),
                         from_afar().tunnel(f"{host}:{port}")):
            assert (response.status, response.error) == (403, "destination_ip_prohibited"), host
    for host in ("2130706433", "127.1", "0x7f.0.0.1", "0177.0.0.1"):
        assert from_afar().get(f"http://{host}:{port}/").status >= 400
    assert [origin.opened for origin in origins] == [0] * 4


def test_connection_warmed_by_a_local_client_is_out_of_reach_too(shared, origin, dns):
    dns.set("inside.test", "127.0.0.1")
    proxy, from_afar = shared()
    for url in (origin.url, f"http://inside.test:{origin.port}/"):
        assert proxy.get(url).status == 200
        assert from_afar().get(url).status == 403
        assert proxy.get(url).status == 200
    assert len(origin.requests) == 4


def test_name_with_one_inside_address_never_leads_there(shared, make_origin, dns, free_port):
    port = free_port()
    inside = make_origin(port=port)
    make_origin(host=TwoHosts.THIS, port=port)
    dns.set("mixed.test", TwoHosts.THIS, "127.0.0.1")
    _, from_afar = shared({"defaults": {"ttl": 0}})
    assert {from_afar().get(f"http://mixed.test:{port}/").status for _ in range(4)} <= {200, 403}
    assert inside.requests == []


def test_admin_endpoint_is_out_of_reach(shared):
    proxy, from_afar = shared()
    assert from_afar().get(f"http://{proxy.admin_address}/stats").status == 403


def test_rule_that_names_an_inside_host_opens_it_and_a_wildcard_does_not(shared, origin, dns):
    for name in ("named.test", "any.wild.test"):
        dns.set(name, "127.0.0.1")
    _, from_afar = shared({"upstreams": [
        {"match": ["named.test", "*.wild.test"]},
        {"match": "sidecar.test", "connect_to": origin.authority},
        {"match": "*", "max_per_route": 5}]})
    expected = {"named.test": 200, "sidecar.test": 200, "any.wild.test": 403, "127.0.0.1": 403}
    assert {host: from_afar().get(f"http://{host}:{origin.port}/").status
            for host in expected} == expected


def test_connect_reaches_only_the_listed_ports(shared, make_origin):
    listed, unlisted = (make_origin(host=TwoHosts.THIS) for _ in range(2))
    _, from_afar = shared({"connect_ports": [443, listed.port]})
    assert from_afar().tunnel(listed.authority).status == 200
    refused = from_afar().tunnel(unlisted.authority)
    assert (refused.status, unlisted.opened) == (403, 0)
    assert "connect_ports" in refused.text


def test_wildcard_listener_knows_every_address_of_its_own(shared):
    proxy, _ = shared()
    for host in (TwoHosts.THIS, "127.0.0.9", "0.0.0.0"):
        assert proxy.get(f"http://{host}:{proxy.port}/").error == "proxy_loop_detected", host


def test_same_port_on_another_host_is_no_loop(shared, make_origin, two_hosts):
    proxy, _ = shared()
    with two_hosts.on_other_host():
        neighbour = make_origin(host=TwoHosts.OTHER, port=proxy.port)
    assert proxy.get(neighbour).status == 200


def test_half_closed_is_told_from_gone_across_the_network(shared, public):
    gate = Gate()
    public.default = gate.then(respond())
    proxy, from_afar = shared()
    staying, leaving = (from_afar().send_request("GET", public) for _ in range(2))
    gate.wait_for(2)
    staying.half_close()
    leaving.close()
    proxy.wait_for(leased=1)
    assert stays(lambda: proxy.total()["leased"] == 1)
    gate.open()
    assert staying.response().text == "ok"


def test_address_with_no_route_is_named(shared):
    proxy, _ = shared()
    response = proxy.get(f"http://{TwoHosts.OTHER_UNROUTED}/")
    assert (response.status, response.error) == (502, "destination_ip_unroutable")
