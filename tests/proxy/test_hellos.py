"""An app's hello decides on which terms it is served, and whether at all."""

import pathlib
import resource
import ssl
import struct
import types

import pytest

from support import wait_until
from support.interception import (HOST, call, connected, hello_of, intercepting, shared_ca,
                                  signer_of, trusting)

pytestmark = pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
V = ssl.TLSVersion
ALERT, HANDSHAKE = b"\x15", b"\x16"


@pytest.fixture
def start(keepwarm, ca, tls_origin):
    return lambda **more: keepwarm({**intercepting(tls_origin), **more},
                                   env={"SSL_CERT_FILE": ca.file,
                                        "ASAN_OPTIONS": "quarantine_size_mb=1"})


def old_app(version, ciphers, *authorities):
    context = trusting(*authorities)
    context.minimum_version, context.maximum_version = V.TLSv1, version
    context.set_ciphers(f"{ciphers}:@SECLEVEL=0")
    return context


def record(payload):
    return HANDSHAKE + b"\x03\x01" + struct.pack(">H", len(payload)) + payload


def test_old_app_reaches_a_strict_upstream_on_the_best_terms_that_it_offers(start, tls_origin):
    tls_origin.tls.minimum_version = V.TLSv1_2
    proxy = start()
    for version, offered, chosen in [
            (V.TLSv1, "AES128-SHA", "AES128-SHA"),
            (V.TLSv1, "AES128-SHA:ECDHE-RSA-AES128-SHA", "ECDHE-RSA-AES128-SHA"),
            (V.TLSv1_1, "AES128-SHA:ECDHE-ECDSA-AES128-SHA", "ECDHE-ECDSA-AES128-SHA"),
            (V.TLSv1_2, "AES128-SHA:AES128-GCM-SHA256", "AES128-GCM-SHA256"),
            (V.TLSv1_2, "AES128-SHA:ECDHE-ECDSA-AES128-GCM-SHA256",
             "ECDHE-ECDSA-AES128-GCM-SHA256")]:
        with connected(proxy).start_tls(old_app(version, offered, shared_ca()), HOST) as client:
            assert client.get("/", headers={"Host": HOST}).text == "ok"
            assert client.sock.cipher()[0] == chosen
    assert [each.tls_version for each in tls_origin.connections] == ["TLSv1.3"]


def test_hello_in_the_format_of_ssl_2_is_served(start, tls_origin):
    body = b"\x01\x03\x01" + struct.pack(">HHH", 6, 0, 32) + b"\x01\x00\x80\x00\x00\x2f" + bytes(32)
    client = connected(start()).send(struct.pack(">H", 0x8000 | len(body)) + body)
    answer = client.read_exactly(600)
    assert answer.startswith(HANDSHAKE + b"\x03\x01") and b"keepwarm" in answer


def test_old_tls_is_not_served_to_another_host(two_hosts, keepwarm, ca, tls_origin):
    proxy = keepwarm({**intercepting(tls_origin, tls={"ca_file": ca.file}), "allow": ["0.0.0.0/0"],
                      "listen": "0.0.0.0:3180"})
    with two_hosts.on_other_host():
        client = proxy.connect((two_hosts.THIS, 3180))
    assert client.tunnel(f"{HOST}:443").status == 200
    hello = hello_of(old_app(V.TLSv1, "ECDHE-ECDSA-AES128-SHA"))
    assert client.send(hello).read_exactly(1) == ALERT  # the upstream's own
    assert proxy.total()["tunnels"] == 1


def test_app_that_knows_only_rsa_is_tunnelled_under_an_ecdsa_ca(keepwarm, peer):
    stored = pathlib.Path(__file__).parents[1] / "cli/ca-0.1"
    old_ca = types.SimpleNamespace(
        section={"cert_file": stored / "ca.pem", "key_file": stored / "ca.key"})
    hello = hello_of(old_app(V.TLSv1, "AES128-SHA"))
    connected(keepwarm(intercepting(peer, old_ca))).send(hello)
    assert peer.accept().read_exactly(len(hello)) == hello


@pytest.mark.parametrize("policy", [True, "always"])
def test_hello_that_cannot_be_served_is_tunnelled_untouched(keepwarm, peer, policy):
    proxy = keepwarm(intercepting(peer, intercept=policy))
    only_h2 = trusting()
    only_h2.set_alpn_protocols(["h2"])
    rare_curve = trusting()
    rare_curve.set_ecdh_curve("secp256k1")
    rare_curve.maximum_version = V.TLSv1_2
    rare_curve.set_ciphers("ECDHE")
    for hello in (hello_of(only_h2), hello_of(rare_curve), record(b"\x01\x00\x00\x02??")):
        connected(proxy).send(hello)
        assert peer.accept().read_exactly(len(hello)) == hello


def test_hello_for_another_host_is_tunnelled(start, ca):
    proxy, app = start(), trusting(ca, shared_ca())
    assert call(proxy, app, server_name="other.example.test") == "tunnelled"
    assert call(proxy, app, server_name=HOST.upper()) == "pooled"
    app.check_hostname = False
    assert signer_of(connected(proxy).start_tls(app, None)) == "pooled"


def test_clients_that_stall_in_long_hellos_stay_within_the_budget(start):
    clients, budget = 600, 4 << 20
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    proxy = start(limits={"max_buffered": budget})
    begun = b"\x01" + (130_000).to_bytes(3, "big") + bytes(60_000)
    stalled = b"".join(record(begun[at:at + 16_000]) for at in range(0, len(begun), 16_000))
    before = proxy.resident_bytes()
    stallers = [connected(proxy) for _ in range(clients)]
    for client in stallers:
        client.sock.setblocking(False)
        client.sock.send(stalled)
    wait_until(lambda: sum(client.has_input() for client in stallers) > clients - 100)
    assert budget // 4 < proxy.stats()["buffered_bytes"] < budget
    assert proxy.resident_bytes() - before < budget + clients * (40 << 10)
    assert call(proxy, trusting(shared_ca())) == "pooled"


def test_second_hello_may_not_stall_either(start):
    proxy, app = start(), trusting(shared_ca())
    hello = hello_of(app)
    # With a key share of an unknown group, it is asked for another hello.
    client = connected(proxy).send(hello.replace(b"\x00\x24\x00\x1d\x00\x20",
                                                 b"\x00\x24\x00\x1e\x00\x20"))
    assert client.read_exactly(1) == HANDSHAKE
    client.send(HANDSHAKE + b"\x03\x03\x00\x04\x01" + (130_000).to_bytes(3, "big"))
    wait_until(lambda: proxy.stats()["clients"] == 0)
    assert call(proxy, app) == "pooled"
