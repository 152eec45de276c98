"""Which protocol an intercepted app gets, and which its requests use upstream."""

import ssl

import pytest
from h2.errors import ErrorCodes

from support import in_background, mirrored, respond, wait_until
from support.client import Client
from support.http2_client import offering

pytestmark = mirrored
BOTH = ("h2", "http/1.1")


def rule(**settings):
    return {"upstreams": [{"match": "127.0.0.1", "intercept": True, **settings}]}


def shake_hands(proxy, origin, context):
    client = Client(proxy.port)
    assert client.tunnel(origin.authority).status == 200
    return client.start_tls(context, "127.0.0.1")


def call_over_http1(proxy, origin, *offered):
    with shake_hands(proxy, origin, offering(*offered)) as client:
        assert client.sock.selected_alpn_protocol() == "http/1.1"
        return client.get("/", headers={"Host": origin.authority, "X-MiXed": "1"})


def versions(origin):
    return [request.version for request in origin.requests]


def test_each_app_keeps_its_protocol_in_one_route(origin, keepwarm):
    proxy = keepwarm(rule())
    origin.default = respond(headers={"x-lower": "1"})
    for _ in range(2):
        assert ("x-lower", "1") in call_over_http1(proxy, origin, "http/1.1").headers
        assert proxy.get(origin).status == 200
    assert (versions(origin), origin.opened) == (["1.1", "2"] * 2, 2)
    assert ("X-MiXed", "1") in origin.requests[0].headers
    assert proxy.route(origin)["available"] == 2


def test_both_kinds_count_against_the_limit(origin, keepwarm):
    proxy = keepwarm(rule(max_per_route=1))
    for _ in range(2):
        assert proxy.get(origin).status == call_over_http1(proxy, origin, "http/1.1").status == 200
        wait_until(lambda: origin.open_now == 1)


def test_all_apps_share_where_the_upstream_has_no_http_2(make_origin, keepwarm):
    origin, proxy = make_origin(protocol="1.1"), keepwarm(rule())
    for offered in BOTH, ["http/1.1"], BOTH:
        assert call_over_http1(proxy, origin, *offered).status == 200
    assert origin.opened == 1


@pytest.mark.parametrize("version", ["auto", 2])
def test_other_apps_use_http_2_upstream_too_if_the_rule_says_so(origin, keepwarm, version):
    proxy = keepwarm(rule(http_version=version))
    assert call_over_http1(proxy, origin, "http/1.1").status == proxy.get(origin).status == 200
    assert (versions(origin), origin.opened) == (["2", "2"], 1)


def test_rule_can_turn_http_2_off(origin, keepwarm):
    assert call_over_http1(keepwarm(rule(http_version="1.1")), origin, *BOTH).status == 200
    assert versions(origin) == ["1.1"]


def test_app_that_offers_only_http_2_is_tunnelled(origin, keepwarm, ca):
    context = ca.client_context()
    context.set_alpn_protocols(["h2"])
    with shake_hands(keepwarm(rule()), origin, context) as client:
        assert client.sock.selected_alpn_protocol() == "h2"


def test_later_apps_get_http_1_once_the_upstream_stops_offering_http_2(origin, keepwarm):
    proxy = keepwarm(rule())
    app = proxy.connect()
    assert app.get(origin).status == 200
    origin.tls.set_alpn_protocols(["http/1.1"])
    proxy.admin("/drain", "POST")
    assert app.post(origin).status == call_over_http1(proxy, origin, *BOTH).status == 200
    assert (versions(origin), origin.opened) == (["2", "1.1", "1.1"], 2)


def test_upstream_that_requires_http_1_gets_the_request_again(origin, keepwarm):
    proxy = keepwarm(rule())
    origin.script(lambda exchange: exchange.reset_stream(ErrorCodes.HTTP_1_1_REQUIRED))
    assert proxy.post(origin).status == call_over_http1(proxy, origin, *BOTH).status == 200
    assert versions(origin) == ["2", "1.1", "1.1"]


def test_request_for_a_login_ends_the_connection_so_that_the_next_is_a_tunnel(origin, keepwarm, ca):
    proxy = keepwarm(rule())
    origin.script(respond(401, headers={"WWW-Authenticate": "NTLM"}))
    app = proxy.connect()
    assert app.get(origin).status == 401
    app.read_to_end()
    shake_hands(proxy, origin, ca.client_context()).close()


def test_login_that_must_be_intercepted_keeps_one_connection_to_itself(origin, proxy):
    origin.script(respond(401, headers={"WWW-Authenticate": "NTLM challenge"}))
    app = proxy.connect()
    assert [app.get(origin, headers=headers).status for headers in (
        {"Authorization": "NTLM one"}, {"Authorization": "NTLM three"}, {})] == [401, 200, 200]
    assert proxy.get(origin).status == 200
    assert versions(origin) == ["1.1"] * 3 + ["2"]
    assert len({request.connection for request in origin.requests[:3]}) == 1
    app.close()
    wait_until(lambda: origin.requests[0].connection.closed)


def test_request_does_not_wait_for_the_upstreams_settings(peer, ca, keepwarm):
    proxy, context = keepwarm(rule()), ca.server_context()
    context.set_alpn_protocols(BOTH)
    app = in_background(proxy.start_request, "POST", f"https://{peer.authority}/", body=b"pay")
    upstream = peer.accept()
    upstream.sock = context.wrap_socket(upstream.sock, server_side=True)
    upstream.read_until(b"pay")
    app.result().close()
    upstream.close()


def test_oldest_connection_of_an_app_on_trial_gets_the_certificate_first(origin, keepwarm):
    """curl 7.88 fails a call otherwise."""
    proxy = keepwarm(rule())
    older, younger = Client(proxy.port), Client(proxy.port)
    with older, younger:
        for client in older, younger:
            assert client.tunnel(origin.authority).status == 200
        outgoing = ssl.MemoryBIO()
        with pytest.raises(ssl.SSLWantReadError):
            offering(*BOTH).wrap_bio(ssl.MemoryBIO(), outgoing, False, "127.0.0.1").do_handshake()
        hello = outgoing.read()
        with proxy.paused():
            younger.send(hello)
            older.send(hello)
        assert older.has_input(5) and not younger.has_input()


def test_min_idle_opens_the_kinds_that_apps_use(origin, keepwarm):
    def drain_and_expect(http2, in_all):
        proxy.settle()
        before = origin.opened
        proxy.admin("/drain", "POST")
        wait_until(lambda: (http2, in_all) == (
            sum(bool(each.http2 and not each.closed) for each in origin.connections[before:]),
            origin.open_now))

    proxy = keepwarm(rule(match=origin.authority, min_idle=2))
    assert proxy.get(origin).status == 200
    drain_and_expect(http2=2, in_all=2)
    assert call_over_http1(proxy, origin, "http/1.1").status == 200
    drain_and_expect(http2=2, in_all=4)
