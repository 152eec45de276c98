"""A captured call goes to the address that the app chose, from the address that it chose."""

import contextlib
import socket
import ssl
import subprocess

import pytest

from support import Gate, respond, stays
from support.capture import CAPTURED, FAR, FAR6, HOST, SECOND, THIS6, get, ip, nft
from support.network import TwoHosts
from support.users import as_user

PLAIN = f"http://{HOST}:80"
SOURCES = {FAR: "198.51.100.9", FAR6: "2001:db8::9"}


@pytest.fixture(params=["plain", "intercepted", "tunnelled"])
def way(request, capturing, far_origin, dial, ca, local_ca):
    """One of the ways in which a captured call is carried."""
    port = 80 if request.param == "plain" else 443

    class Way:
        is_pooled = request.param != "tunnelled"

        def origin(self, address):
            return far_origin(port, address)

        def start(self, **settings):
            return capturing({"match": HOST, "intercept": request.param == "intercepted",
                              **settings})

        def post(self, address, **options):
            with dial(port, address, **options) as client:
                if port == 443:
                    client.start_tls((local_ca if self.is_pooled else ca).client_context(), HOST)
                return client.post("/", headers={"Host": HOST}).status
    return Way()


def black_hole(network, address):
    with network.on_other_host():
        subprocess.run(["/usr/sbin/nft", "table inet hole { chain input { type filter hook input "
                        f"priority 0; ip{'6' * (':' in address)} daddr {address} "
                        "meta l4proto tcp drop; }; }"], check=True)


def test_each_call_goes_where_it_was_sent(way, dns):
    addresses = [FAR, SECOND, FAR6]
    origins = [way.origin(address) for address in addresses]
    dns.set(HOST, *addresses)
    way.start()
    for times, address in enumerate(addresses * 2, 1):
        assert [way.post(address) for _ in range(times)] == [200] * times
    assert [len(origin.requests) for origin in origins] == [5, 7, 9]
    assert not way.is_pooled or [origin.opened for origin in origins] == [1, 1, 1]


@pytest.mark.parametrize("address", [FAR, FAR6])
def test_call_comes_from_the_address_that_the_app_bound(way, dns, address):
    source = SOURCES[address]
    ip(f"address add {source} dev this" + " nodad preferred_lft 0" * (":" in source))
    origin = way.origin(address)
    seen = []

    def note_source(exchange):
        seen.append(exchange.connection.sock.getpeername()[0])
        respond()(exchange)

    origin.default = note_source
    dns.set(HOST, address)
    way.start()
    assert [way.post(address, source=each) for each in (None, source) * 2] == [200] * 4
    assert seen == [TwoHosts.THIS if address == FAR else THIS6, source] * 2
    assert not way.is_pooled or origin.opened == 2


def test_silent_ipv6_address_falls_back_to_ipv4(way, network, dns):
    origin = way.origin(FAR)
    black_hole(network, FAR6)
    dns.set(HOST, FAR6, FAR)
    way.start(connect_timeout="5m")
    assert [way.post(FAR6) for _ in range(2)] == [200] * 2
    assert not way.is_pooled or origin.opened == 1


def test_other_address_stands_in_only_while_the_chosen_one_refuses(way, dns):
    other = way.origin(FAR)
    dns.set(HOST, SECOND, FAR)
    way.start()
    assert [way.post(SECOND) for _ in range(2)] == [200] * 2
    chosen = way.origin(SECOND)
    assert way.post(SECOND) == 200 and (len(other.requests), len(chosen.requests)) == (2, 1)


def test_silent_address_is_not_raced_by_one_of_its_family(capturing, far_origin, dial, network,
                                                          dns):
    other = far_origin()
    black_hole(network, SECOND)
    dns.set(HOST, SECOND, FAR)
    capturing({"match": HOST, "connect_timeout": "3s"})
    client = dial(host=SECOND).send_request("POST", "/", {"Host": HOST}, b"pay")
    assert stays(lambda: other.opened == 0, 0.6) and client.response().status == 200


def test_address_that_connects_has_no_fallback(capturing, far_origin, dial, dns, local_ca):
    other, _ = far_origin(443), far_origin(443, SECOND, tls=None)
    dns.set(HOST, SECOND, FAR)
    capturing({"match": HOST, "intercept": "always", "connect_timeout": "1s"})
    assert get(dial(443, SECOND).start_tls(local_ca.client_context(), HOST)).status >= 502
    assert other.opened == 0


def test_address_that_is_not_the_names_has_no_fallback(way):
    origin = way.origin(FAR)
    way.start()
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        assert way.post(SECOND) == 502
    assert origin.opened == 0


def test_routes_limit_covers_all_its_addresses(capturing, far_origin, dial, dns):
    first, second, gate = far_origin(), far_origin(host=SECOND), Gate()
    first.script(gate.then(respond()))
    dns.set(HOST, FAR, SECOND)
    proxy = capturing({"match": HOST, "max_per_route": 1})
    clients = [dial().send_request("GET", "/", {"Host": HOST})]
    gate.wait_for()
    clients.append(dial(host=SECOND).send_request("GET", "/", {"Host": HOST}))
    proxy.wait_for(pending=1)
    assert second.opened == 0
    gate.open()
    assert [client.response().status for client in clients] == [200, 200]
    assert len(second.requests) == 1 and proxy.route(PLAIN)["requests"] == 2


@pytest.mark.parametrize("chosen, is_silent", [(SECOND, False), (FAR6, True)])
def test_fallback_does_not_pass_a_firewall_that_stops_only_the_app(capturing, far_origin, dial, dns,
                                                                   network, chosen, is_silent):
    def goes_direct():
        with contextlib.suppress(ConnectionRefusedError, TimeoutError):
            with as_user(CAPTURED), socket.create_connection((chosen, 80), 0.3):
                return False
        return True

    blocked = far_origin()
    dns.set(HOST, chosen, FAR)
    if is_silent:
        black_hole(network, chosen)
    nft(f"""table ip host {{ chain output {{ type filter hook output priority 0
        meta skuid {CAPTURED} ip daddr {FAR} reject; }}; }}""")
    proxy = capturing({"match": HOST, "connect_timeout": "1500ms"})
    assert get(dial(host=chosen)).status >= 502 and blocked.opened == 0
    # So that the app sees the failure itself, and tries the addresses that it may reach.
    assert goes_direct()

    far_origin(host=chosen)
    with network.on_other_host():
        subprocess.run(["/usr/sbin/nft", "flush ruleset"], check=True)
    before = proxy.total()["requests"]
    assert [get(dial(host=chosen)).text for _ in range(2)] == ["ok"] * 2
    assert proxy.total()["requests"] == before + 1


@pytest.mark.parametrize("other, rule", [
    ("127.0.0.1", {"match": "other.test"}), (FAR, {"match": FAR, "deny": True}),
    (FAR, {"match": FAR, "users": [0]})])
def test_no_fallback_to_this_host_or_to_a_guarded_address(capturing, far_origin, make_origin, dial,
                                                          dns, other, rule):
    origin = far_origin() if other == FAR else make_origin(host=other, port=80)
    dns.set(HOST, SECOND, other)
    capturing(rule)
    assert get(dial(host=SECOND)).status == 502 and origin.opened == 0


def test_allow_list_follows_a_name_whose_answers_rotate(capturing, far_origin, dial, dns):
    far_origin(), far_origin(host=SECOND)
    capturing({"match": HOST, "deny": False}, defaults={"deny": True})
    assert get(dial()).text == "ok"
    dns.set(HOST, SECOND)
    # One app has a newer answer than the daemon, and another has kept the old one.
    assert [get(dial(host=each)).status for each in (SECOND, FAR)] == [200, 200]
