"""Interception: keepwarm ends the TLS inside CONNECT, and pools the requests."""

import contextlib
import json
import random
import ssl
import subprocess

import pytest

from support import Gate, both_protocols, echo, format_request, respond, truncate, wait_until
from support.daemon import environment
from support.interception import LocalCa
from support.wire import Truncated

HOST = "api.example.test"
ROUTE = f"https://{HOST}:443"
REJECTION = f"rejected the certificate for {HOST}"


@pytest.fixture(scope="module")
def local_ca(tmp_path_factory):
    return LocalCa(tmp_path_factory.mktemp("local_ca"), "*.example.test", "127.0.0.1", "::1")


@pytest.fixture
def config(tls_origin, ca, local_ca):
    """config(**settings) intercepts HOST; every host is led to the TLS origin."""
    def make(**settings):
        to_origin = {"connect_to": tls_origin.authority, "tls": {"ca_file": ca.file}}
        return {"ca": local_ca.section, "upstreams": [
            {"match": [HOST, "127.0.0.1", "::1"], "intercept": True, **to_origin, **settings},
            {"match": "*", **to_origin}]}
    return make


@pytest.fixture
def proxy(keepwarm, config):
    return keepwarm(config())


@pytest.fixture
def enter(local_ca):
    """enter(proxy) gives a client that has sent CONNECT and finished its handshake."""
    def connect(proxy, host=HOST, context=None):
        client = proxy.connect()
        assert client.tunnel(f"{host}:443").status == 200
        return client.start_tls(context or local_ca.client_context(), host.strip("[]"))
    return connect


def get(client, host=HOST, target="/"):
    return client.get(target, headers={"Host": host})


@both_protocols
def test_tunnels_share_one_upstream_connection(proxy, enter, tls_origin):
    for _ in range(3):
        with enter(proxy) as client:
            assert [get(client, target="/a?b").text for _ in range(2)] == ["ok", "ok"]
    assert {(request.host, request.target) for request in tls_origin.requests} == {(HOST, "/a?b")}
    assert [connection.server_name for connection in tls_origin.connections] == [HOST]
    counters = proxy.route(ROUTE)
    assert (counters["requests"], counters["reused"], counters["tunnels"]) == (6, 5, 0)


def test_upgraded_and_intercepted_requests_share_the_pool(keepwarm, config, enter, tls_origin):
    proxy = keepwarm(config(scheme="https"))
    assert proxy.get(f"http://{HOST}/").status == get(enter(proxy)).status == 200
    assert tls_origin.opened == 1


def test_other_hosts_stay_opaque_tunnels(proxy, enter, ca):
    client = enter(proxy, "other.example.test", ca.client_context())
    assert get(client, "other.example.test").text == "ok"
    assert proxy.total()["tunnels"] == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_address_gets_a_certificate_too(proxy, enter, host):
    assert get(enter(proxy, host), host).text == "ok"


def test_large_bodies_pass_both_ways(proxy, enter, tls_origin):
    body = random.Random(1).randbytes(3_000_000)
    tls_origin.script(echo())
    assert enter(proxy).post("/", body, headers={"Host": HOST}).body == body


def test_requests_pipelined_in_one_record_are_all_answered(proxy, enter, tls_origin):
    tls_origin.default = echo()
    client = enter(proxy).send(b"".join(format_request("GET", f"/{n}", {"Host": HOST})
                                        for n in range(20)))
    assert [client.response().header("X-Target") for _ in range(20)] == [f"/{n}" for n in range(20)]


@pytest.mark.parametrize("host, target", [
    ("other.example.test", "/"), (f"{HOST}:8443", "/"), (HOST, "https://other.example.test/")])
def test_request_for_another_host_gets_421(proxy, enter, tls_origin, host, target):
    assert get(enter(proxy), host, target).status == 421
    assert not tls_origin.requests


@pytest.mark.parametrize("host", [f"{HOST}:443", "API.Example.Test", f"{HOST}."])
def test_host_may_be_spelled_another_way(proxy, enter, host):
    assert get(enter(proxy), host).status == 200


def test_plain_url_inside_the_tunnel_never_leaves_unencrypted(proxy, enter):
    assert get(enter(proxy), target=f"http://{HOST}:443/").status == 200
    assert not [row for row in proxy.stats()["routes"] if row["route"].startswith("http:")]


def test_connect_inside_the_tunnel_is_refused(proxy, enter, tls_origin):
    assert enter(proxy).tunnel("other.example.test:443").status == 400
    assert not tls_origin.requests and proxy.total()["tunnels"] == 0


def test_client_hello_may_arrive_with_the_connect(proxy, local_ca):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = local_ca.client_context().wrap_bio(incoming, outgoing, server_hostname=HOST)
    with pytest.raises(ssl.SSLWantReadError):
        tls.do_handshake()
    client = proxy.connect().send(format_request("CONNECT", f"{HOST}:443", {"Host": HOST})
                                  + outgoing.read())
    assert client.response("CONNECT").status == 200

    def drive(operation):
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                return operation()
            received = client.send(outgoing.read()).read_some()
            assert received, "keepwarm hung up"
            incoming.write(received)

    drive(tls.do_handshake)
    tls.write(format_request("GET", "/", {"Host": HOST}))
    assert drive(tls.read).startswith(b"HTTP/1.1 200")


def test_client_that_offers_h2_gets_http1(proxy, enter, local_ca):
    context = local_ca.client_context()
    context.set_alpn_protocols(["h2", "http/1.1"])
    assert enter(proxy, context=context).sock.selected_alpn_protocol() == "http/1.1"


def test_tls_1_2_client_is_served(proxy, enter, local_ca):
    context = local_ca.client_context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert get(enter(proxy, context=context)).text == "ok"


def test_costly_key_share_is_traded_for_a_cheap_one(proxy):
    shown = subprocess.run(["openssl", "s_client", "-proxy", f"127.0.0.1:{proxy.port}", "-connect",
                            f"{HOST}:443", "-groups", "P-384:X25519"],
                           stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
    assert "Temp Key: X25519" in shown


def test_rejected_certificate_is_logged(proxy, enter, ca):
    assert get(enter(proxy)).status == 200
    assert REJECTION not in proxy.log()
    with pytest.raises(ssl.SSLCertVerificationError):
        enter(proxy, context=ca.client_context())
    wait_until(lambda: REJECTION in proxy.log())


def test_certificate_rejected_after_the_handshake_is_logged(proxy):
    wget = subprocess.run(["wget", "-q", "--tries=1", "-O-", f"https://{HOST}/"],
                          env=environment({"https_proxy": proxy.url}))
    assert wget.returncode == 5  # its code for a failed verification
    wait_until(lambda: REJECTION in proxy.log())


def test_untrusted_upstream_is_a_502_that_names_the_cause(keepwarm, config, enter, tls_origin):
    response = get(enter(keepwarm(config(tls={}, intercept="always"))))
    assert (response.status, response.error) == (502, "tls_certificate_error")
    assert HOST in response.text and not tls_origin.requests


def test_denied_host_is_refused_before_any_handshake(keepwarm, config):
    assert keepwarm(config(deny=True)).connect().tunnel(f"{HOST}:443").status == 403


def test_client_that_never_shakes_hands_is_dropped(keepwarm, config):
    client = keepwarm({**config(), "limits": {"client_head_timeout": "300ms"}}).connect()
    assert client.tunnel(f"{HOST}:443").status == 200
    with pytest.raises(ConnectionResetError):
        client.read_to_end()


def test_plain_http_in_place_of_a_handshake_is_not_forwarded(proxy, tls_origin):
    client = proxy.connect()
    assert client.tunnel(f"{HOST}:443").status == 200
    assert get(client).status == 400
    assert tls_origin.opened == 0


def test_close_is_announced_only_after_a_whole_response(proxy, enter, tls_origin):
    tls_origin.script(respond(), truncate())
    whole, cut = enter(proxy), enter(proxy)
    for client in (whole, cut):
        client.sock.suppress_ragged_eofs = False
        client.sock.context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    assert whole.send_request("GET", "/", version="1.0").read_to_end().endswith(b"\r\n\r\nok")
    with pytest.raises((Truncated, ssl.SSLError, ConnectionResetError)):
        cut.request("GET", "/", version="1.0")


def test_client_that_leaves_frees_its_connection(proxy, enter, tls_origin):
    gate = Gate()
    tls_origin.script(gate)
    client = enter(proxy).send_request("GET", "/", {"Host": HOST})
    gate.wait_for()
    client.reset()
    proxy.settle()


def test_upgrade_works_inside_the_tunnel(proxy, enter, tls_origin):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}

    def shout_back(exchange):
        exchange.send_head(101, upgrade)
        exchange.connection.send(exchange.connection.read_exactly(4).upper())
        exchange.hang_up()

    tls_origin.script(shout_back)
    client = enter(proxy)
    assert client.get("/", headers={"Host": HOST, **upgrade}).status == 101
    assert client.send("ping").read_exactly(4) == b"PING"


def test_reload_changes_the_ca_and_keeps_tunnels_and_pool(proxy, config, enter, tls_origin,
                                                          tmp_path):
    before = enter(proxy)
    assert get(before).status == 200
    new_ca = LocalCa(tmp_path, HOST, "127.0.0.1", "::1")
    assert proxy.reload({**config(), "ca": new_ca.section}).status == 200
    assert get(before).status == get(enter(proxy, context=new_ca.client_context())).status == 200
    assert tls_origin.opened == 1
    assert proxy.admin("/ca.pem").text == (tmp_path / "ca.pem").read_text()
    assert "PRIVATE" not in json.dumps(proxy.admin_json("/config"))


def test_reload_that_denies_the_host_reaches_open_tunnels(proxy, config, enter):
    client = enter(proxy)
    assert proxy.reload(config(deny=True)).status == 200
    assert get(client).status == 403
