"""TLS to the upstream."""

import datetime
import ssl

import pytest

from support import Gate, both_protocols, raw, respond, sequence, stays, truncate, wait_until
from support.certs import Authority

URL = "https://api.example.test/"
ROUTE = "https://api.example.test:443"


@pytest.fixture
def proxy_to(keepwarm, ca):
    """proxy_to(origin) starts a daemon that trusts `ca` and sends every name to the origin."""
    def start(origin, tls=None, **settings):
        return keepwarm({"upstreams": [{"match": "*", "connect_to": origin.authority, **settings,
                                        "tls": {"ca_file": ca.file, **(tls or {})}}]})
    return start


def limited_to(version, context):
    context.maximum_version = version
    return context


def close_notify(exchange):
    exchange.connection.sock.unwrap()


@both_protocols
def test_scheme_https_upgrades_a_plain_request(tls_origin, proxy_to):
    proxy = proxy_to(tls_origin, scheme="https")
    for url in ("http://api.example.test/", "http://api.example.test:80/", URL):
        assert proxy.post(url).status == 200
    assert {request.host for request in tls_origin.requests} == {"api.example.test"}
    assert [each.server_name for each in tls_origin.connections] == ["api.example.test"]
    assert proxy.route(ROUTE)["reused"] == 2


def test_scheme_https_keeps_any_other_port(tls_origin, proxy_to):
    proxy = proxy_to(tls_origin, scheme="https")
    assert proxy.get("http://api.example.test:8443/").status == 200
    assert tls_origin.requests[0].host == "api.example.test:8443"
    assert proxy.route("https://api.example.test:8443")["opened"] == 1


@both_protocols
def test_private_ca_is_not_trusted_by_default(tls_origin, proxy):
    response = proxy.post(tls_origin)
    assert (response.status, response.error) == (502, "tls_certificate_error")
    assert "ca_file" in response.text
    assert tls_origin.requests == []


def test_ca_file_replaces_other_trust(tls_origin, keepwarm, ca, tmp_path):
    proxy = keepwarm({"defaults": {"tls": {"ca_file": Authority(tmp_path / "other").file}}},
                     env={"SSL_CERT_FILE": ca.file})
    assert proxy.get(tls_origin).error == "tls_certificate_error"


def test_system_trust_store_is_the_default(tls_origin, keepwarm, ca):
    assert keepwarm(env={"SSL_CERT_FILE": ca.file}).get(tls_origin).status == 200


def test_certificate_must_cover_the_name_that_the_app_asked_for(tls_origin, proxy_to):
    proxy = proxy_to(tls_origin)
    assert proxy.get(URL).status == 200
    for host in ("api.other.test", "deep.api.example.test", "127.0.0.2"):
        assert proxy.get(f"https://{host}/").error == "tls_certificate_error"
    assert len(tls_origin.requests) == 1


def test_expired_certificate_is_named(make_origin, proxy_to, ca):
    origin = make_origin(tls=ca.server_context(not_after=datetime.datetime(2001, 1, 1)))
    response = proxy_to(origin).get(URL)
    assert response.error == "tls_certificate_error"
    assert "expired" in response.text


def test_verification_can_be_turned_off_for_one_rule(tls_origin, keepwarm):
    proxy = keepwarm({"upstreams": [{"match": "lax.test", "connect_to": tls_origin.authority,
                                     "tls": {"verify": False}}]})
    assert proxy.get("https://lax.test/").status == 200
    assert proxy.get(tls_origin).error == "tls_certificate_error"


def test_sni_is_a_name_without_its_dot_and_never_an_address(tls_origin, proxy_to):
    proxy = proxy_to(tls_origin)
    for host in ("API.example.test.", "127.0.0.1", "[::1]"):
        assert proxy.get(f"https://{host}/").status == 200
    assert [each.server_name for each in tls_origin.connections] == ["api.example.test", None, None]


def test_server_name_is_sent_and_verified_in_place_of_the_host(tls_origin, proxy_to):
    proxy = proxy_to(tls_origin, tls={"server_name": "real.example.test"})
    assert proxy.get("https://alias.test/").status == 200
    assert tls_origin.connections[0].server_name == "real.example.test"
    assert tls_origin.requests[0].host == "alias.test"


def test_min_version_is_enforced(make_origin, proxy_to, ca):
    origin = make_origin(tls=limited_to(ssl.TLSVersion.TLSv1_2, ca.server_context()))
    assert proxy_to(origin).get(URL).status == 200
    refused = proxy_to(origin, tls={"min_version": "1.3"}).get(URL)
    assert refused.error in ("tls_alert_received", "tls_protocol_error")


@both_protocols
def test_client_certificate_goes_only_where_its_rule_says(make_origin, keepwarm, ca):
    origin = make_origin(tls=ca.server_context(require_client_cert=True))
    cert_file, key_file = ca.issue()
    proxy = keepwarm({"defaults": {"tls": {"ca_file": ca.file}}, "upstreams": [
        {"match": "api.example.test", "connect_to": origin.authority,
         "tls": {"cert_file": cert_file, "key_file": key_file}}]})
    assert proxy.get(URL).status == 200
    assert origin.connections[0].client_certificate
    assert proxy.get(origin).status == 502
    assert len(origin.requests) == 1


@both_protocols
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_new_connections_resume_the_session(make_origin, proxy_to, ca, version):
    origin = make_origin(tls=limited_to(version, ca.server_context()))
    proxy = proxy_to(origin, max_requests=1)
    for _ in range(4):
        assert proxy.get(URL).status == 200
        proxy.settle()
    assert [each.resumed for each in origin.connections] == [False, True, True, True]
    assert proxy.route(ROUTE)["tls_resumed"] == 3


def test_names_on_one_address_share_neither_connections_nor_sessions(tls_origin, proxy_to):
    proxy = proxy_to(tls_origin, max_requests=2)
    for name in "ababab":
        assert proxy.get(f"https://{name}.example.test/").status == 200
    assert all(request.host == request.connection.server_name for request in tls_origin.requests)
    assert [each.resumed for each in tls_origin.connections] == [False, False, True, True]


def test_ticket_on_an_idle_connection_does_not_end_it(tls_origin, keepwarm, relay, ca):
    """A connection opened ahead of need is idle when its TLS 1.3 tickets arrive."""
    proxy = keepwarm({"upstreams": [{
        "match": "api.example.test", "scheme": "https", "min_idle": 1,
        "connect_to": relay(tls_origin.port, delay=0.02).authority,
        "validate_after_inactivity": 0, "tls": {"ca_file": ca.file}}]})
    proxy.wait_for(available=1)
    assert stays(lambda: proxy.closed(ROUTE) == {})
    assert proxy.post(URL).status == 200
    assert tls_origin.requests[0].connection is tls_origin.connections[0]


def test_close_notify_on_an_idle_connection_ends_it(tls_origin, proxy_to):
    gate = Gate()
    tls_origin.script(sequence(respond(), gate, close_notify))
    proxy = proxy_to(tls_origin)
    proxy.get(URL)
    proxy.wait_for(available=1)
    gate.open()
    proxy.wait_closed(ROUTE, upstream_closed=1)
    assert proxy.post(URL).status == 200


def test_complete_body_needs_no_close_notify(tls_origin, proxy_to):
    tls_origin.script(raw("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nsized",
                          close=True),
                      raw("HTTP/1.0 200 OK\r\n\r\nunsized", close=True),
                      sequence(raw("HTTP/1.0 200 OK\r\n\r\nnotified"), close_notify))
    proxy = proxy_to(tls_origin)
    assert [proxy.get(URL).text for _ in range(3)] == ["sized", "unsized", "notified"]


@both_protocols
def test_short_body_is_not_passed_off_as_complete(tls_origin, proxy_to):
    tls_origin.script(truncate(length=100))
    assert proxy_to(tls_origin).outcome("GET", URL) in (502, "truncated")


def test_stray_record_behind_a_response_ends_the_connection(tls_origin, proxy_to):
    tls_origin.script(sequence(respond(), respond(body=b"stray")))
    proxy = proxy_to(tls_origin)
    assert proxy.get(URL).text == "ok"
    wait_until(lambda: tls_origin.open_now == 0)
    assert proxy.post(URL).text == "ok"


def test_plain_server_on_an_https_route_is_named(nginx, proxy_to):
    response = proxy_to(nginx()).post(URL)
    assert (response.status, response.error) == (502, "tls_protocol_error")


def test_connect_timeout_covers_the_handshake(tls_origin, relay, proxy_to):
    response = proxy_to(relay(tls_origin.port, delay=5), connect_timeout="100ms").get(URL)
    assert (response.status, response.error) == (504, "connection_timeout")
