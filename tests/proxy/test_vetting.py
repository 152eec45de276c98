"""What the upstream shows decides whether its calls are intercepted."""

import ssl

import pytest

from support import in_background, respond, stays, wait_until
from support.clock import Clock
from support.interception import (HOST, ROUTE, call, connected, hello_of, intercepting, shared_ca,
                                  signer_of, trusting)
from support.upgrades import adopt_orphans, upgrade  # noqa: F401

each_version = pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])


@pytest.fixture
def app(ca):
    return trusting(ca, shared_ca())


@pytest.fixture
def start(keepwarm, ca):
    """A daemon whose system store has the origins' CA."""
    return lambda origin, env=(), **settings: keepwarm(
        intercepting(origin, **settings), env={"SSL_CERT_FILE": ca.file, **dict(env)})


def reasons(proxy):
    return {reason: count for reason, count in proxy.route(ROUTE)["tunnelled"].items() if count}


def finding(proxy):
    (only,) = proxy.admin_json("/doctor")["findings"]
    assert only["code"] == "not_intercepted"
    return str(only)


@each_version
@pytest.mark.parametrize("mode", [ssl.CERT_REQUIRED, ssl.CERT_OPTIONAL])
def test_app_with_its_own_certificate_is_tunnelled_from_its_first_call(start, make_origin, ca, app,
                                                                       version, mode):
    origin = make_origin(tls=ca.server_context(require_client_cert=True))
    origin.tls.maximum_version, origin.tls.verify_mode = version, mode
    app.load_cert_chain(*ca.issue("app.test"))
    proxy = start(origin, tls={"ca_file": ca.file})
    assert [call(proxy, app) for _ in range(3)] == ["tunnelled"] * 3
    assert all(request.connection.client_certificate for request in origin.requests)
    assert reasons(proxy) == {"client_certificate": 3} and origin.opened == 4
    assert "tls.cert_file" in finding(proxy)


def test_private_ca_that_only_the_app_trusts_is_tunnelled_from_the_first_call(keepwarm, tls_origin,
                                                                              app):
    proxy = keepwarm(intercepting(tls_origin))
    assert [call(proxy, app) for _ in range(3)] == ["tunnelled"] * 3
    assert reasons(proxy) == {"upstream_tls": 3} and tls_origin.opened == 4
    assert "tls.ca_file" in finding(proxy)
    assert proxy.admin_json("/apps")["apps"][0]["not_pooled"] == "upstream_tls"
    assert 'reason="upstream_tls"} 3' in proxy.admin("/metrics").text


@pytest.mark.parametrize("settings", [
    {"intercept": "always"}, {"tls": {"server_name": HOST}}, {"tls": {"min_version": "1.2"}},
    {"tls": {"ca_file": "/etc/ssl/certs/ca-certificates.crt"}}], ids=str)
def test_rule_with_a_check_of_its_own_answers_502(keepwarm, tls_origin, app, settings):
    proxy = keepwarm(intercepting(tls_origin))
    assert call(proxy, app) == "tunnelled"
    assert proxy.reload(intercepting(tls_origin, **settings)).status == 200
    assert [call(proxy, app) for _ in range(2)] == [502, 502]


def test_request_for_a_certificate_from_an_unverified_server_does_not_pass_the_check(start, peer,
                                                                                     ca, app):
    def ask_and_hang_up():
        wire, incoming, outgoing = peer.accept(), ssl.MemoryBIO(), ssl.MemoryBIO()
        server = ca.server_context(require_client_cert=True).wrap_bio(incoming, outgoing, True)
        while not outgoing.pending:
            incoming.write(wire.read_some())
            with pytest.raises(ssl.SSLWantReadError):
                server.do_handshake()
        for _ in "ServerHello", "ChangeCipherSpec", "EncryptedExtensions", "CertificateRequest":
            header = outgoing.read(5)
            wire.send(header + outgoing.read(int.from_bytes(header[3:], "big")))
        wire.close()

    proxy = start(peer, tls={"ca_file": ca.file})
    client = in_background(connected(proxy).start_tls, app, HOST)
    ask_and_hang_up()
    assert signer_of(client.result()) == "pooled"


def test_it_looks_again_in_the_background(start, make_origin, ca, app, tmp_path):
    clock, origin = Clock(tmp_path), make_origin(tls=ca.server_context(require_client_cert=True))
    app.load_cert_chain(*ca.issue("app.test"))
    proxy = start(origin, clock.env)
    assert call(proxy, app) == "tunnelled"
    origin.tls.verify_mode = ssl.CERT_NONE
    assert call(proxy, app) == "tunnelled"
    clock.skip(600)
    assert call(proxy, app) == "tunnelled"
    wait_until(lambda: call(proxy, app) == "pooled")


def test_an_optional_request_is_not_hidden_by_a_resumed_session(start, make_origin, ca, app,
                                                                tmp_path):
    clock, origin = Clock(tmp_path), make_origin(tls=ca.server_context(require_client_cert=True))
    origin.tls.verify_mode = ssl.CERT_OPTIONAL
    proxy = start(origin, clock.env)
    for looks in 1, 2, 3:
        assert call(proxy, app) == "tunnelled"
        proxy.wait_for(opened=looks)
        assert call(proxy, app) == "tunnelled"
        clock.skip(600)
        proxy.wait_for(available=0)


def test_an_outage_is_not_remembered(start, make_origin, ca, app, free_port):
    port = free_port()
    proxy = start(type("Down", (), {"authority": f"127.0.0.1:{port}"}))
    assert call(proxy, app) == "failed"
    make_origin(tls=ca.server_context(), port=port)
    assert call(proxy, app) == "pooled"


def test_only_the_first_hello_waits_but_each_starts_the_dial(start, tls_origin, relay, app):
    link = relay(tls_origin.port)
    proxy = start(link)
    assert call(proxy, app) == "pooled"
    proxy.admin("/drain", "POST")
    connected(proxy).start_tls(app, HOST)
    proxy.wait_for(opened=2, requests=1)


def test_hello_starts_the_dial_if_a_write_could_not_use_the_idle_connection(start, tls_origin, app,
                                                                            tmp_path):
    clock = Clock(tmp_path)
    proxy = start(tls_origin, clock.env)

    def visit(opened, *methods):
        with connected(proxy).start_tls(app, HOST) as client:
            proxy.wait_for(opened=opened)
            for method in methods:
                assert client.request(method, "/", headers={"Host": HOST}).status == 200

    visit(1, "GET")
    clock.skip(10)
    visit(1, "GET", "POST")
    clock.skip(60)
    visit(2, "POST")
    assert tls_origin.opened == 2


def test_silent_upstream_costs_one_connect_timeout(start, black_hole, app):
    proxy = start(black_hole, connect_timeout="500ms")
    client = connected(proxy).send(hello_of(app))
    wait_until(lambda: any(backend["last_failure"] for route in proxy.stats()["routes"]
                           for backend in route["backends"]))
    assert stays(lambda: not proxy.admin_json("/connections")["tunnels"], 0.2)
    assert client.is_closed_by_peer() and proxy.total()["errors"]["connection_timeout"] == 1


def test_first_hello_waits_for_our_handshake(start, peer, app):
    proxy = start(peer)
    client = connected(proxy).send(hello_of(app))
    assert peer.accept().read_exactly(1) == b"\x16"
    assert stays(lambda: not client.has_input())
    client.close()
    wait_until(lambda: proxy.stats()["clients"] == 0)


@pytest.mark.parametrize("scheme", ["Negotiate", "NTLM"])
def test_login_costs_one_call_and_is_remembered(start, tls_origin, app, scheme):
    login = {"Authorization": f"{scheme} dG9rZW4="}
    tls_origin.script(respond(401, headers={"WWW-Authenticate": scheme}))
    proxy = start(tls_origin)
    assert [call(proxy, app, headers=login) for _ in range(2)] == [401, "tunnelled"]
    assert "intercept: always" in finding(proxy)
    upgrade(proxy)
    assert call(proxy, app) == "tunnelled" and reasons(proxy) == {"login": 1}
    assert proxy.cli("apps", "--retry", HOST).returncode == 0
    assert call(proxy, app) == "pooled"


def test_a_challenge_to_log_in_sends_the_app_to_a_tunnel_unless_it_has_a_choice(start, tls_origin,
                                                                                app):
    tls_origin.script(respond(401, headers={"WWW-Authenticate": 'Negotiate, Basic realm="a"'}),
                      respond(401, headers={"WWW-Authenticate": "Negotiate, NTLM"}))
    proxy = start(tls_origin)
    assert call(proxy, app) == 401
    with connected(proxy).start_tls(app, HOST) as client:
        assert client.get("/", headers={"Host": HOST}).header("Connection") == "close"
    assert call(proxy, app) == "tunnelled"


def test_certificate_asked_for_on_one_path_costs_one_call(start, make_origin, ca, app):
    def ask(exchange):
        sock = exchange.connection.sock
        try:
            sock.verify_client_post_handshake()
            sock.do_handshake()
        except ssl.SSLError:
            pass
        respond(403)(exchange)

    origin = make_origin(tls=ca.server_context(require_client_cert=True))
    origin.tls.verify_mode, origin.tls.post_handshake_auth = ssl.CERT_OPTIONAL, True
    origin.script(respond(), ask)
    proxy = start(origin)
    assert [call(proxy, app) for _ in range(3)] == ["pooled", 403, "tunnelled"]
    assert reasons(proxy) == {"client_certificate": 1}
