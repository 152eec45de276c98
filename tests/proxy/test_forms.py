"""The ways in which an app reaches keepwarm and names its target."""

import pytest

from support import both_protocols, echo, format_request, respond, respond_chunked
from support.ports import has_ipv6_loopback

needs_ipv6 = pytest.mark.skipif(not has_ipv6_loopback(), reason="this host has no ::1")


@both_protocols
def test_absolute_target_reaches_the_origin_as_a_path(origin, proxy):
    response = proxy.get(origin.url + "pay?id=7")
    assert (response.status, response.text) == (200, "ok")
    [request] = origin.requests
    assert (request.method, request.target, request.host) == ("GET", "/pay?id=7", origin.authority)


@both_protocols
def test_path_is_routed_by_host(origin, proxy):
    assert proxy.get("/pay", headers={"Host": origin.authority}).status == 200
    assert proxy.get(origin).status == 200
    assert origin.requests[0].target == "/pay"
    assert origin.opened == 1


@both_protocols
def test_https_target_without_connect_is_pooled_over_tls(tls_origin, keepwarm, ca):
    proxy = keepwarm({"defaults": {"tls": {"ca_file": ca.file}}})
    assert [proxy.get(tls_origin).status for _ in range(3)] == [200] * 3
    assert tls_origin.opened == 1


@both_protocols
def test_host_is_rebuilt_from_the_target(origin, proxy):
    for host in (f"127.0.0.1:{proxy.port}", f"user:secret@{origin.authority}", "elsewhere.test"):
        assert proxy.get(origin, headers={"Host": host}).status == 200
    assert [request.host for request in origin.requests] == [origin.authority] * 3


@both_protocols
def test_userinfo_is_dropped_and_never_logged(origin, keepwarm, free_port):
    proxy = keepwarm({"log": {"level": "debug", "access": "stderr"},
                      "defaults": {"wire_log": True}})
    host = {"Host": f"user:s3cret@{origin.authority}"}
    assert proxy.get(f"http://user:s3cret@{origin.authority}/", headers=host).status == 200
    refused = proxy.get(f"http://user:s3cret@127.0.0.1:{free_port()}/")
    malformed = proxy.get(f"http://user:s3cret@{origin.authority}/a b")
    assert (refused.status, malformed.status) == (502, 400)

    seen = [origin.requests, origin.requests[0].pseudo, refused.text, malformed.text, proxy.stats()]
    proxy.stop()
    assert "s3cret" not in str(seen) + proxy.log()


@pytest.mark.parametrize("form", ["url", "path", "own port"])
def test_only_a_safe_method_loses_its_fragment(origin, keepwarm, free_port, form):
    port = free_port()
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "listen": port}]})

    def status(method, path):
        client = proxy.connect(port if form == "own port" else None)
        target = origin.route + path if form == "url" else path
        return client.request(method, target, {"Host": origin.authority}).status

    for method in ("DELETE", "PUT", "POST", "PATCH", "MOVE", "get"):
        assert {status(method, path) for path in ("/reports/#12.pdf", "/?id=#1", "/a#")} == {400}
    assert origin.requests == []
    assert (status("GET", "/reports/#12.pdf"), status("DELETE", "/reports/%2312")) == (200, 200)
    assert [request.target for request in origin.requests] == ["/reports/", "/reports/%2312"]


@both_protocols
def test_target_is_forwarded_byte_for_byte(origin, proxy):
    targets = {
        "": "/",
        "?q=1": "/?q=1",
        "#top": "/",
        "/a?q=1#top": "/a?q=1",
        "/a?": "/a?",
        "/caf\xc3\xa9": "/caf\xc3\xa9",
        "/caf\xe9?\xff": "/caf\xe9?\xff",
        "/./a/../b//c": "/./a/../b//c",
        "//other.test/": "//other.test/",
        "/%2f%2E%zz%": "/%2f%2E%zz%",
        '/{a}|[b]^`"<c>\\': '/{a}|[b]^`"<c>\\',
        "/a@b?next=http://c@d/": "/a@b?next=http://c@d/",
    }
    assert [proxy.get(origin.route + sent).status for sent in targets] == [200] * len(targets)
    assert [request.target for request in origin.requests] == list(targets.values())


def test_raw_space_in_the_target_is_named(origin, proxy):
    response = proxy.get(origin.url + "annual report.pdf")
    assert response.status == 400
    assert "space" in response.text
    assert origin.opened == 0


@both_protocols
def test_any_method_token_is_forwarded(origin, proxy):
    methods = ["PUT", "PATCH", "DELETE", "PROPFIND", "QUERY", "M-SEARCH", "get", "X_1.~", "A" * 40]
    for method in methods:
        assert proxy.request(method, origin, body=b"data").status == 200
    assert [(r.method, r.body) for r in origin.requests] == [(m, b"data") for m in methods]


@both_protocols
def test_options_without_a_path_asks_about_the_server(origin, proxy):
    proxy.request("OPTIONS", origin.route)
    proxy.request("OPTIONS", "*", headers={"Host": origin.authority})
    proxy.request("OPTIONS", origin.route + "?q")
    proxy.request("OPTIONS", origin.route + "/")
    assert [request.target for request in origin.requests] == ["*", "*", "/?q", "/"]


@both_protocols
def test_spellings_of_one_host_share_a_pool(origin, keepwarm):
    proxy = keepwarm({"upstreams": [{"match": "api.example.test", "connect_to": origin.authority}]})
    for url in ("http://api.example.test/", "HTTP://API.Example.Test:80/",
                "http://api.example.test./", "http://api.example.test:/"):
        assert proxy.get(url).status == 200
    assert origin.opened == 1
    assert proxy.route("http://api.example.test:80")["requests"] == 4


@both_protocols
@pytest.mark.parametrize("version, headers", [("1.1", {"Connection": "close"}), ("1.0", {})])
def test_client_that_closes_still_reuses(origin, proxy, version, headers):
    for _ in range(3):
        client = proxy.connect()
        response = client.get(origin, version=version, headers=headers)
        assert (response.text, response.header("Connection")) == ("ok", "close")
        assert client.read_to_end() == b""
    assert origin.opened == 1
    assert {request.version for request in origin.requests} <= {"1.1", "2"}
    assert all(request.header("Connection") != "close" for request in origin.requests)


def test_http_1_0_needs_no_host(origin, proxy):
    assert proxy.connect().send(f"GET {origin.url} HTTP/1.0\r\n\r\n").response().status == 200
    assert origin.requests[0].host == origin.authority


@both_protocols
def test_http_1_0_keep_alive_is_honoured_while_the_length_is_known(origin, proxy):
    origin.script(respond(), respond(), respond_chunked(b"un", b"sized"))
    client = proxy.connect()
    options = {"version": "1.0", "headers": {"Connection": "Keep-Alive"}}
    for _ in range(2):
        assert client.get(origin, **options).header("Connection").lower() == "keep-alive"
    last = client.get(origin, **options)
    assert (last.text, last.header("Connection")) == ("unsized", "close")


def test_client_connection_outlives_the_upstreams(origin, proxy):
    origin.default = respond(headers={"Connection": "close"})
    client = proxy.connect()
    responses = [client.get(origin) for _ in range(3)]
    assert [response.header("Connection") != "close" for response in responses] == [True] * 3
    assert origin.opened == 3


@both_protocols
def test_one_client_connection_reaches_many_origins(make_origin, proxy):
    first, second = make_origin(), make_origin()
    first.default, second.default = respond(body=b"first"), respond(body=b"second")
    client = proxy.connect()
    assert [client.get(each).text for each in (first, second, first)] == [
        "first", "second", "first"]


@both_protocols
def test_pipelined_requests_are_answered_in_order(make_origin, proxy):
    origins = [make_origin(), make_origin()]
    for origin in origins:
        origin.default = echo()
    requests = [format_request("POST", f"{origins[n % 2].url}{n}", body=b"body %d" % n)
                for n in range(40)]
    client = proxy.connect().send(b"".join(requests))
    assert [client.response().text for _ in requests] == [f"body {n}" for n in range(40)]
    assert [origin.opened for origin in origins] == [1, 1]


def test_nothing_pipelined_behind_connection_close_is_sent(origin, proxy):
    client = proxy.connect().send(format_request("GET", origin, {"Connection": "close"}) +
                                  format_request("POST", origin, body=b"never"))
    assert client.response().status == 200
    assert client.read_to_end() == b""
    assert [request.method for request in origin.requests] == ["GET"]


def test_stray_line_break_after_a_body_is_skipped(origin, proxy):
    client = proxy.connect().send(format_request("POST", origin, body=b"a=1") + b"\r\n")
    assert client.response().status == 200
    assert client.get(origin).status == 200


def test_request_may_arrive_a_byte_at_a_time(origin, proxy):
    origin.default = echo()
    client = proxy.connect()
    for byte in format_request("POST", origin, {"Transfer-Encoding": "chunked"},
                               b"2\r\nhi\r\n0\r\nX-Sum: 1\r\n\r\n"):
        client.send(bytes([byte]))
        client.has_input(timeout=0.001)
    assert client.response().text == "hi"


def test_tls_hello_on_the_proxy_port_is_refused_with_advice(proxy, ca):
    with pytest.raises(OSError) as refusal:
        proxy.connect().start_tls(ca.client_context(), "localhost")
    assert not isinstance(refusal.value, TimeoutError)
    proxy.stop()
    assert "TLS" in proxy.log() and "http://" in proxy.log()


@needs_ipv6
def test_listeners_of_every_kind_share_one_pool(origin, keepwarm, free_port, tmp_path):
    v4, v6, path = free_port(), free_port(), tmp_path / "s"
    proxy = keepwarm({"listen": [v4, f"[::1]:{v6}", f"unix:{path}"]})
    for address in (v4, ("::1", v6), path):
        assert proxy.connect(address).get(origin).status == 200
    assert origin.opened == 1


@needs_ipv6
@both_protocols
def test_origin_may_be_an_ipv6_address(make_origin, proxy):
    origin = make_origin(host="::1")
    assert proxy.get(origin).status == 200
    assert proxy.get(f"http://[0:0::1]:{origin.port}/").status == 200
    assert origin.requests[0].host == origin.authority
    assert proxy.route(origin)["reused"] == 1


@both_protocols
def test_rules_own_port_goes_to_its_one_host(tls_origin, keepwarm, free_port, ca):
    port = free_port()
    proxy = keepwarm({"upstreams": [{
        "match": "api.example.test", "scheme": "https", "listen": port,
        "connect_to": tls_origin.authority, "tls": {"ca_file": ca.file}}]})
    assert proxy.connect(port).get("/pay", headers={"Host": f"localhost:{port}"}).status == 200
    assert proxy.connect(port).send("GET /old HTTP/1.0\r\n\r\n").response().status == 200
    assert proxy.get("http://api.example.test/general").status == 200
    assert {request.host for request in tls_origin.requests} == {"api.example.test"}
    assert tls_origin.opened == 1


def test_rules_own_port_is_no_general_proxy(make_origin, keepwarm, free_port):
    named, other, port = make_origin(), make_origin(), free_port()
    proxy = keepwarm({"upstreams": [{"match": named.authority, "listen": port}]})
    assert proxy.connect(port).get(other).status == 403
    assert proxy.connect(port).get("/", headers={"Host": other.authority}).status == 200
    assert proxy.connect(port).tunnel(other.authority).status == 403
    assert (len(named.requests), other.opened) == (1, 0)


def test_first_matching_rule_wins_and_has_its_own_pool(make_origin, keepwarm):
    exact, wildcard = make_origin(), make_origin()
    proxy = keepwarm({"upstreams": [
        {"match": "api.example.test:80", "name": "exact", "connect_to": exact.authority},
        {"match": "*.example.test", "name": "wildcard", "connect_to": wildcard.authority},
        {"match": "www.example.test", "name": "shadowed", "deny": True}]})
    for host in ("api.example.test", "api.example.test:81", "www.example.test"):
        assert proxy.get(f"http://{host}/").status == 200
    assert [request.host for request in exact.requests] == ["api.example.test"]
    assert wildcard.opened == 2
    assert proxy.route("http://www.example.test:80")["rule"] == "wildcard"
