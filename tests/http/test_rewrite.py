"""`rewrite_to_http` keeps an app on the pooled way in when an upgraded origin names itself."""

import pytest

from support import both_protocols, respond

URL = "http://api.example.test/"


@pytest.fixture
def upgraded(tls_origin, keepwarm, ca):
    def start(**settings):
        return keepwarm({"upstreams": [{
            "match": "api.example.test", "scheme": "https", "connect_to": tls_origin.authority,
            "tls": {"ca_file": ca.file}, **settings}]})
    return start


def as_received(origin, get, name, value):
    origin.script(respond(302, headers={name: value}))
    return get().header(name)


def test_location_and_cookies_are_untouched_by_default(tls_origin, upgraded):
    headers = {"Location": "https://api.example.test/next", "Set-Cookie": "id=1; Secure"}
    tls_origin.script(respond(302, headers=headers))
    response = upgraded().get(URL)
    assert {name: response.header(name) for name in headers} == headers


@both_protocols
def test_only_the_routes_own_location_is_mapped_back(tls_origin, upgraded):
    proxy = upgraded(rewrite_to_http=True)
    expected = {
        "https://api.example.test/next?to=https://a/#top": URL + "next?to=https://a/#top",
        "HTTPS://api.example.test:443/next": URL + "next",
        **{same: same for same in (
            "/relative", "https://other.test/", "https://api.example.test:8443/",
            "https://api.example.test.other.test/", "https://api.example.test@other.test/")},
    }
    assert {sent: as_received(tls_origin, lambda: proxy.get(URL), "Location", sent)
            for sent in expected} == expected


@both_protocols
def test_secure_is_dropped_from_cookies(tls_origin, upgraded):
    proxy = upgraded(rewrite_to_http=True)
    expected = {
        "id=1; Secure; HttpOnly": "id=1; HttpOnly",
        "id=1; Path=/;secure": "id=1; Path=/",
        "Secure=Secure; Path=/Secure": "Secure=Secure; Path=/Secure",
    }
    assert {sent: as_received(tls_origin, lambda: proxy.get(URL), "Set-Cookie", sent)
            for sent in expected} == expected


def test_location_is_mapped_to_the_rules_own_port(tls_origin, upgraded, free_port):
    port = free_port()
    client = upgraded(rewrite_to_http=True, listen=port).connect(port)
    tls_origin.script(respond(302, headers={"Location": "https://api.example.test/next"}))
    response = client.get("/", headers={"Host": f"localhost:{port}"})
    assert response.header("Location") == f"http://localhost:{port}/next"


def test_app_that_asked_for_https_is_not_sent_to_http(tls_origin, upgraded):
    headers = {"Location": "https://api.example.test/next", "Set-Cookie": "id=1; Secure"}
    tls_origin.script(respond(302, headers=headers))
    response = upgraded(rewrite_to_http=True).get("https://api.example.test/")
    assert {name: response.header(name) for name in headers} == headers


@both_protocols
def test_destination_on_the_routes_own_host_is_mapped_to_https(tls_origin, upgraded, free_port):
    port = free_port()
    proxy = upgraded(rewrite_to_http=True, listen=f"127.0.0.1:{port}")

    def sent(destination, client, target=URL, **headers):
        assert client.request("MOVE", target, {"Destination": destination, **headers}).status == 200
        return tls_origin.requests[-1].header("Destination")

    client, own = proxy.connect(), f"127.0.0.1:{port}"
    for url in (URL, "HTTP://API.example.test:80/"):
        assert sent(url + "b?c", client) == "https://api.example.test/b?c"
    for same in ("/b", "http://other.test/b", "http://api.example.test:8080/b"):
        assert sent(same, client) == same
    assert sent(f"http://{own}/b", proxy.connect(port), "/a",
                Host=own) == "https://api.example.test/b"
    assert sent(URL, upgraded().connect()) == URL
