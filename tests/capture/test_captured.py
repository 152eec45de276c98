"""What the daemon does with a captured connection."""

import contextlib
import json
import os
import socket
import ssl
import time

import pytest

from support import format_request, stays, wait_until
from support.capture import CAPTURE_PORT, CAPTURED, FAR, FAR6, HOST, SECOND, get
from support.network import TwoHosts
from support.server import Server
from support.users import NAMELESS
from support.wire import Wire

PLAIN, SECURE = f"http://{HOST}:80", f"https://{HOST}:443"
INTERCEPT = {"match": HOST, "intercept": True}
REFUSED = (ConnectionError, ssl.SSLError)


def serve_with(serve):
    def run(sock):
        with sock, contextlib.suppress(OSError):
            serve(Wire(sock))
    return run


@pytest.fixture
def far_server(network, cleanup):
    """far_server(port, serve) calls serve(wire) for each connection, and then closes it."""
    def start(port, serve):
        with network.on_other_host():
            cleanup.enter_context(contextlib.closing(Server(serve_with(serve), FAR, port)))
    return start


def echo_bytes(wire):
    while data := wire.read_some():
        wire.send(data)


@pytest.mark.parametrize("address", [FAR, FAR6])
def test_plain_http_is_pooled_with_its_host_untouched(capturing, far_origin, dial, dns, address):
    origin, proxy = far_origin(host=address), capturing()
    dns.set(HOST, address)
    hosts = [HOST, "API.example.test:80", f"{HOST}:8080"]
    assert [get(dial(host=address), host).text for host in hosts] == ["ok"] * 3
    assert [request.host for request in origin.requests] == hosts
    assert (origin.opened, proxy.route(PLAIN)["reused"]) == (1, 2)


def test_captured_request_takes_a_proxied_ones_connection(capturing, far_origin, dial):
    origin, proxy = far_origin(), capturing()
    assert proxy.get(f"http://{HOST}/").status == get(dial()).status == 200
    assert origin.opened == 1


def test_request_with_no_host_goes_by_its_address(capturing, far_origin, dial):
    far_origin()
    proxy = capturing()
    assert dial().request("GET", "/", version="1.0").text == "ok"
    assert proxy.route(f"http://{FAR}:80")["requests"] == 1


def test_tls_is_tunnelled_and_counted_under_its_name(capturing, far_origin, dial, ca):
    origin, proxy = far_origin(443), capturing()
    for name in (HOST, HOST, FAR):  # an address is sent as no name at all
        assert get(dial(443).start_tls(ca.client_context(), name)).text == "ok"
    assert [each.server_name for each in origin.connections] == [HOST, HOST, None]
    assert (proxy.route(SECURE)["tunnels"], proxy.route(f"https://{FAR}:443")["tunnels"]) == (2, 1)


def test_tls_under_intercept_is_pooled(capturing, far_origin, dial, local_ca):
    origin = far_origin(443)
    capturing(INTERCEPT, {"match": FAR, "intercept": True})
    for name in (HOST, HOST, HOST, FAR, FAR):
        assert get(dial(443).start_tls(local_ca.client_context(), name), name).text == "ok"
    assert origin.opened == 2
    client = dial(443).start_tls(local_ca.client_context(), HOST)
    assert get(client, "other.example.test").status == 421


def test_hello_may_come_late_and_in_pieces(capturing, far_origin, dial, local_ca):
    origin = far_origin(8443)
    capturing(INTERCEPT, capture={"ports": [8443]})
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = local_ca.client_context().wrap_bio(incoming, outgoing, server_hostname=HOST)
    with pytest.raises(ssl.SSLWantReadError):
        tls.do_handshake()
    hello, client = outgoing.read(), dial(8443)
    client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    wait_until(lambda: origin.opened)  # in case the server is to speak first
    for at in range(5, len(hello), 100):
        piece = hello[at:at + 100]
        client.send(hello[:3] + len(piece).to_bytes(2, "big") + piece)
        time.sleep(0.01)
    while not tls.version():
        incoming.write(client.send(outgoing.read()).read_some())
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.do_handshake()
    wait_until(lambda: origin.open_now == 0)


@pytest.mark.parametrize("opening", [
    b"SSH-2.0-OpenSSH_9.2\r\n", b"\0\0\0\x08\x04\xd2\x16\x2f", b"PING", b"GET /key\r\n",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x16\x03\x01\0\x04\x01\0\0\0",
    b"OPTIONS * RTSP/1.0\r\n\r\n", format_request("GET", "http://far.test/"),
    format_request("CONNECT", "far.test:443", {"Host": "far.test:443"})])
def test_other_protocols_pass_unchanged(capturing, far_server, dial, opening):
    far_server(80, echo_bytes)
    proxy = capturing()
    assert dial().send(opening).read_exactly(len(opening)) == opening
    assert (proxy.total()["tunnels"], proxy.total()["requests"]) == (1, 0)


def test_server_may_speak_first(capturing, far_server, dial):
    far_server(25, lambda wire: echo_bytes(wire.send("220 hello\r\n")))
    proxy = capturing(capture={"ports": [25]})
    client = dial(25)
    assert client.read_exactly(11) == b"220 hello\r\n"
    assert client.send("EHLO shop\r\n").read_exactly(11) == b"EHLO shop\r\n"
    assert proxy.total()["tunnels"] == 1


@pytest.mark.parametrize("resolves", [True, False])
def test_app_reaches_the_address_that_it_chose(capturing, far_origin, dial, dns, ca, local_ca,
                                               resolves):
    name = "api.example.test" if resolves else "private.example.test"
    own = [far_origin(), far_origin(443)]
    plain, secure = far_origin(80, SECOND), far_origin(443, SECOND)
    proxy = capturing({"match": name, "intercept": True})
    dns.set("tunnel.example.test", FAR)
    for _ in range(2):
        assert get(dial(80, SECOND), name).text == "ok"
        assert get(dial(443, SECOND).start_tls(local_ca.client_context(), name), name).text == "ok"
    assert get(dial(443, SECOND).start_tls(ca.client_context(), "tunnel.example.test")).text == "ok"
    assert (plain.opened, secure.opened, [each.opened for each in own]) == (1, 2, [0, 0])

    # Its choice is nobody else's.
    assert proxy.get(f"http://{name}/").status == (200 if resolves else 502)
    assert len(plain.requests) == 2


def test_request_needs_no_lookup(capturing, far_origin, dial, dns):
    far_origin()
    capturing(defaults={"connect_timeout": "5m"})
    dns.silent = True
    assert get(dial(), "slow.example.test").text == "ok"
    assert get(dial(host=SECOND), "slow.example.test").error == "connection_refused"


def test_host_cannot_lead_to_this_host(capturing, far_origin, make_origin, dial):
    far, near = far_origin(), make_origin(port=80)
    proxy = capturing()
    for host in ("127.0.0.1", "localhost", f"127.0.0.1:{proxy.admin_port}"):
        assert get(dial(), host).text == "ok"
    assert (len(far.requests), near.opened) == (3, 0)


def test_connect_to_wins_over_the_chosen_address(capturing, far_origin, dial, ca):
    chosen, named = [far_origin(), far_origin(443)], [far_origin(80, SECOND),
                                                      far_origin(443, SECOND)]
    capturing({"match": HOST, "connect_to": SECOND})
    assert get(dial()).text == get(dial(443).start_tls(ca.client_context(), HOST)).text == "ok"
    assert [each.opened for each in chosen + named] == [0, 0, 1, 1]


def test_parent_is_asked_for_the_name(capturing, far_origin, dial, keepwarm, ca):
    far_origin(443)
    parent = keepwarm()
    capturing({"match": HOST, "parent": parent.url})
    assert get(dial(443, SECOND).start_tls(ca.client_context(), HOST)).text == "ok"
    assert parent.route(SECURE)["tunnels"] == 1


@pytest.mark.parametrize("target", ["/", "/?q=a b", f"http://{HOST}/"])
def test_capture_never_adds_tls(capturing, far_origin, dial, ca, target):
    plain, secure = far_origin(), far_origin(443)
    proxy = capturing({"match": HOST, "scheme": "https"})
    refusal = dial().get(target, headers={"Host": HOST, "Authorization": "Bearer secret"})
    assert refusal.status == 403 and "http_proxy" in refusal.text and "listen" in refusal.text
    assert (plain.opened, secure.opened) == (0, 0)
    assert get(dial(443).start_tls(ca.client_context(), HOST)).text == "ok"
    assert proxy.get(f"http://{HOST}/").text == "ok"


MALFORMED = [f"GET /?q=a b HTTP/1.1\r\nHost: {HOST}\r\n\r\n",
             f"GET / HTTP/1.1\r\nBad Name: 1\r\nhost : {HOST}\r\n\r\n",
             f"GET / HTTP/1.1\r\nHost: {HOST}\r\nHost: {HOST}\r\n\r\n",
             f"POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 1, 2\r\n\r\nab",
             f"GET / HTTP/1.1\r\nHost: {HOST}\r\nCookie: {'x' * 5000}\r\n\r\n"]


def test_malformed_request_is_a_tunnel(capturing, far_server, dial):
    far_server(80, echo_bytes)
    proxy = capturing(limits={"max_header_size": "4KiB"})
    for request in [*MALFORMED, "GET / HTTP/1.1\r\n\r\n"]:
        assert dial().send(request).read_exactly(len(request)) == request.encode()
    assert (proxy.total()["tunnels"], proxy.total()["requests"]) == (len(MALFORMED) + 1, 0)


@pytest.mark.parametrize("rule", [{"match": HOST, "deny": True}, {"match": FAR, "deny": True},
                                  {"match": HOST, "users": ["root"]}])
def test_malformed_request_passes_no_guard(capturing, far_origin, dial, rule):
    origin, proxy = far_origin(), capturing(rule, limits={"max_header_size": "4KiB"})
    for request in MALFORMED:
        assert dial().send(request).is_closed_by_peer()
    assert (origin.opened, proxy.total()["errors"]["http_request_denied"]) == (0, len(MALFORMED))


def test_malformed_request_after_a_good_one_is_refused(capturing, far_origin, dial):
    origin, _ = far_origin(), capturing()
    client = dial()
    assert get(client).text == "ok" and client.send(MALFORMED[0]).response().status == 400
    assert len(origin.requests) == 1


@pytest.mark.parametrize("denied", [HOST, FAR])
def test_deny_goes_by_name_and_by_address(capturing, far_origin, dial, ca, denied):
    origins = [far_origin(), far_origin(443)]
    proxy = capturing({"match": denied, "deny": True}, {"match": HOST, "connect_to": FAR})
    assert get(dial()).status == 403
    with pytest.raises(REFUSED):
        dial(443).start_tls(ca.client_context(), HOST)
    assert dial().get(f"http://{HOST}/").status == 403
    assert [origin.opened for origin in origins] == [0, 0]
    assert proxy.total()["errors"]["http_request_denied"] == 3


def test_name_on_an_allow_list_opens_only_its_own_addresses(capturing, far_origin, dial, ca):
    for address in (FAR, SECOND):
        far_origin(80, address), far_origin(443, address)
    capturing({"match": HOST, "deny": False}, defaults={"deny": True})
    assert get(dial()).text == get(dial(443).start_tls(ca.client_context(), HOST)).text == "ok"
    assert get(dial(80, SECOND)).status == 403
    with pytest.raises(REFUSED):
        dial(443, SECOND).start_tls(ca.client_context(), HOST)


def test_closed_port_is_a_reset_or_a_502(capturing, dial, ca):
    capturing()
    assert get(dial()).error == "connection_refused"
    with pytest.raises(ConnectionResetError):
        dial(443).send(b"\0\1").read_some()


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_capture_port_serves_nobody_who_dials_it(capturing, far_origin, dial, address):
    origin, proxy = far_origin(), capturing()
    for target in ("/", f"http://{HOST}/"):
        assert dial(CAPTURE_PORT, address).get(target, headers={"Host": HOST}).status == 403
    assert proxy.get(f"http://127.0.0.1:{CAPTURE_PORT}/").error == "proxy_loop_detected"
    assert origin.opened == 0


@pytest.fixture(params=["parent", "connect_to"])
def captured_relay(request, capturing, dial, cleanup):
    """captured_relay(port) gives a daemon that sends all to a relay, which is captured too."""
    def start(port):
        def relay(sock):
            with sock, contextlib.suppress(OSError), dial(port) as upstream:
                os.fchown(sock.fileno(), CAPTURED, -1)
                wire = Wire(sock)
                opening = wire.read_some().replace(f"http://{HOST}".encode(), b"", 1)
                if opening.startswith(b"CONNECT"):
                    opening = wire.send("HTTP/1.1 200 OK\r\n\r\n").read_some()
                wire.send(upstream.send(opening).read_some())

        address = f"127.0.0.1:{cleanup.enter_context(contextlib.closing(Server(relay))).port}"
        prefix = "http://" * (request.param == "parent")
        return capturing({"match": "*", request.param: prefix + address},
                         limits={"max_clients": 100})
    return start


def test_tls_through_a_captured_relay_does_not_loop(captured_relay, dial, ca):
    proxy = captured_relay(443)
    with pytest.raises(REFUSED):
        dial(443).start_tls(ca.client_context(), HOST)
    assert (proxy.total()["tunnels"], proxy.total()["errors"]["proxy_loop_detected"]) == (1, 1)


def test_plain_request_through_a_captured_relay_does_not_loop(captured_relay, dial):
    proxy = captured_relay(80)
    assert get(dial()).error == "proxy_loop_detected" and proxy.total()["opened"] == 1


def test_other_protocol_through_a_captured_relay_does_not_loop(captured_relay, dial):
    proxy = captured_relay(443)
    assert dial(443).send("SSH-2.0-app\r\n").is_closed_by_peer()
    assert proxy.total()["errors"]["proxy_loop_detected"] == 1 and proxy.total()["tunnels"] < 100


def test_burst_that_opens_alike_is_no_loop(capturing, dial, cleanup):
    relay = cleanup.enter_context(contextlib.closing(Server(serve_with(echo_bytes))))
    proxy = capturing({"match": FAR, "connect_to": f"127.0.0.1:{relay.port}"})
    clients = [dial() for _ in range(40)]
    with proxy.paused():
        for client in clients:
            client.send("PING")
    assert [client.read_exactly(4) for client in clients] == [b"PING"] * 40


def test_users_applies(capturing, far_origin, dial, local_ca):
    far_origin(), far_origin(443)
    capturing({**INTERCEPT, "users": ["www-data"]}, capture={"users": "all"})
    assert [get(dial(user=user)).status for user in (CAPTURED, NAMELESS)] == [200, 403]
    assert get(dial(443).start_tls(local_ca.client_context(), HOST)).status == 200
    stranger = dial(443, user=NAMELESS).start_tls(local_ca.client_context(), HOST)
    assert get(stranger).status == 403


def test_apps_that_share_a_source_port_keep_it_and_their_users(capturing, far_origin, dial_with,
                                                               tmp_path):
    def bind(sock):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("0.0.0.0", 20000))

    addresses = [f"198.51.100.{last}" for last in range(10, 18)]
    users, log = range(NAMELESS, NAMELESS + 8), tmp_path / "access.log"
    far_origin(80, SECOND)
    capturing({"match": HOST, "users": [*users], "connect_to": SECOND}, capture={"users": "all"},
              log={"access": log})
    clients = [dial_with(bind, 80, address, user) for address, user in zip(addresses, users)]
    for client in clients:
        client.send_request("GET", "/", {"Host": HOST})
    assert [client.response().status for client in clients] == [200] * 8
    wait_until(lambda: log.read_text().count("\n") == 8)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert {line["client"] for line in lines} == {f"{TwoHosts.THIS}:20000"}
    assert sorted(int(line["user"]) for line in lines) == [*users]


def test_untrusting_app_is_tunnelled_to_its_own_address(capturing, far_origin, dial, ca):
    origin, proxy = far_origin(443, SECOND), capturing(INTERCEPT)
    with pytest.raises(ssl.SSLCertVerificationError):
        dial(443, SECOND).start_tls(ca.client_context(), HOST)
    wait_until(lambda: proxy.total()["rejected_certificates"] == 1)
    assert get(dial(443, SECOND).start_tls(ca.client_context(), HOST)).text == "ok"
    assert (len(origin.requests), proxy.total()["tunnels"]) == (1, 1)


def test_doctor_lists_the_hosts_that_could_be_pooled(capturing, far_origin, dial, ca):
    far_origin(443)
    proxy, hosts = capturing(), [HOST, "pay.example.test"]
    for host in hosts * 3:
        with dial(443).start_tls(ca.client_context(), host) as client:
            assert get(client, host).text == "ok"
    report = proxy.cli("doctor").stdout
    assert all(host in report for host in hosts) and "intercept" in report and "save" in report


def test_idle_monitor_is_no_client(capturing):
    proxy = capturing()
    assert stays(lambda: proxy.stats()["clients"] == 0)
