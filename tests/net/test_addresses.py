"""An address has one form, however it was written. Each test has a network to itself."""

import subprocess

import pytest

from support import respond, run_cli
from support.network import TwoHosts

pytestmark = pytest.mark.usefixtures("two_hosts")

# All of these are TwoHosts.THIS.
SPELLINGS = ["198.51.100.1", "198.51.100.01", "198.51.100.1.", "0306.063.0144.1", "198.51.25601",
             "198.3367937", "3325256705", "0xC6336401", "0xc6.0x33.100.1", "[::ffff:198.51.100.1]",
             "[::FFFF:c633:6401]", "[0:0:0:0:0:ffff:c633:6401]"]


@pytest.fixture
def public(make_origin):
    return make_origin(host=TwoHosts.THIS)


def by_each_door(proxy, authority):
    return [proxy.get(f"http://{authority}/"), proxy.get("/", headers={"Host": authority}),
            proxy.connect().tunnel(authority)]


@pytest.mark.parametrize("match", [TwoHosts.THIS, "[::ffff:198.51.100.1]", "0xc6.51.25601"])
def test_deny_covers_every_spelling(public, keepwarm, dns, match):
    proxy = keepwarm({"upstreams": [{"match": match, "deny": True}]})
    for host in SPELLINGS:
        assert [each.status for each in by_each_door(proxy, f"{host}:{public.port}")] == [403] * 3
    assert (public.opened, dns.queries) == (0, [])


def test_spellings_share_a_route_and_keep_their_host_field(public, proxy, dns):
    authorities = [f"{host}:{public.port}" for host in SPELLINGS]
    assert {proxy.get(f"http://{authority}/").status for authority in authorities} == {200}
    assert [request.host for request in public.requests] == authorities
    assert (public.opened, dns.queries) == (1, [])


def test_address_with_no_sure_meaning_is_refused(public, proxy, dns):
    for host in ("198.51.100.09", "198.51.100.257", "[::1%25lo]", "[fe80::1%this]"):
        assert [each.status for each in by_each_door(proxy, f"{host}:{public.port}")] == [400] * 3
    assert dns.queries == []


def test_parent_is_never_asked_for_loopback_by_another_host(origin, keepwarm, free_port, two_hosts):
    port = free_port()
    proxy = keepwarm({"listen": f"0.0.0.0:{port}", "connect_ports": "any",
                      "allow": ["127.0.0.1", "::ffff:198.51.100.0/120"],
                      "defaults": {"parent": f"http://127.1:{origin.port}"}})
    origin.default = respond(body=b"from the parent")

    def from_afar():
        with two_hosts.on_other_host():
            return proxy.connect((TwoHosts.THIS, port))

    for host in ("127.1", "2130706433", "0x7f.1", "0177.0.0.1", "0", "[::ffff:7f00:1]",
                 "localhost.", "app.localhost", "169.254.1793"):
        for response in (from_afar().get(f"http://{host}/"), from_afar().tunnel(f"{host}:443")):
            assert response.error == "destination_ip_prohibited", host
    assert origin.opened == 0
    assert from_afar().get("http://0xc6.51.100.2/").text == "from the parent"
    assert origin.requests[0].target == f"http://{TwoHosts.OTHER}/"


def test_connect_to_takes_any_spelling(public, keepwarm, dns):
    proxy = keepwarm({"upstreams": [{"match": "a.test",
                                     "connect_to": f"198.3367937:{public.port}"}]})
    assert (proxy.get("http://a.test/").status, dns.queries) == (200, [])


@pytest.mark.parametrize("text, loads", [
    ("upstreams: [{match: 10.0.0.256, connect_to: 10.0.0.09, parent: '1.2.3.4.5:3128'}]", True),
    ("upstreams: [{match: 10.0.0.7}, {match: 10.0.0.07}]", True),
    ("dns: {hosts: {10.0.0.256: 10.0.0.1, 10.7: 10.0.0.2, 10.0.0.7: 10.0.0.3}}", True),
    ("dns: {servers: [53]}", False),
    ("dns: {hosts: {a.test: 10.0.7}}", False),
    ("listen: '80:80'", False),
    ("allow: [10/8]", False),
])
def test_file_keeps_odd_names_and_refuses_likely_slips(tmp_path, text, loads):
    (tmp_path / "k.yaml").write_text(text)
    assert (run_cli("check", "-c", tmp_path / "k.yaml").returncode == 0) == loads


def test_wildcard_listener_knows_addresses_that_it_does_not_dial_from(keepwarm, free_port):
    subprocess.run(["ip", "-batch", "-"], check=True, text=True, input="""
        address add 198.51.100.3/24 dev this
        route add local 192.0.2.0/24 dev lo src 198.51.100.1
        address add 2001:db8::1/64 dev this nodad
    """.strip())
    port = free_port()
    proxy = keepwarm({"listen": [f"0.0.0.0:{port}", f"[::]:{port}"],
                      "allow": ["0.0.0.0/0", "::/0"]})
    for host in ("198.51.100.3", "192.0.2.9", "[2001:db8::1]"):
        response = proxy.connect(port).get(f"http://{host}:{port}/")
        assert response.error == "proxy_loop_detected", host
    assert proxy.total()["requests"] == 3
