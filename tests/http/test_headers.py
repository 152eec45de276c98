"""What keepwarm changes in a head, and what it leaves alone."""

import email.utils
import time

from support import both_protocols, raw, respond, respond_chunked, sequence

REPEATS = [("SOAPAction", '"urn:Pay"'), ("x-lower", "1"), ("X-Twice", "b"), ("X_Under", "caf\xe9"),
           ("X-Empty", ""), ("x-TWICE", "a"), ("X-Inner", "a \t b")]


def interim(status, headers=()):
    return lambda exchange: exchange.send_head(status, headers)


def test_case_order_and_repeats_are_kept_both_ways(origin, proxy):
    cookies = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2; Expires=Wed, 21 Oct 2099 07:28:00 GMT")]
    origin.script(respond(headers=REPEATS + cookies))
    response = proxy.get(origin, headers=REPEATS)
    assert [field for field in origin.requests[0].headers if field in REPEATS] == REPEATS
    assert [field for field in response.headers if field in REPEATS + cookies] == REPEATS + cookies


@both_protocols
def test_nothing_is_added_to_a_request(origin, proxy):
    proxy.get(origin, headers={"Authorization": "Bearer t"})
    names = {name.lower() for name, _ in origin.requests[0].headers}
    assert names - {"host"} == {"authorization"}


@both_protocols
def test_hop_by_hop_fields_stop_at_the_proxy(origin, proxy):
    hop_by_hop = {"Connection": "TE, x-private ,, close", "X-Private": "1", "TE": "deflate",
                  "Keep-Alive": "300", "Proxy-Connection": "Keep-Alive",
                  "Proxy-Authorization": "Basic dTpw", "Upgrade": "unasked"}
    assert proxy.get(origin, headers={**hop_by_hop, "X-Public": "1"}).status == 200
    [request] = origin.requests
    assert [name for name in hop_by_hop if request.header(name)] == []
    assert request.header("X-Public") == "1"


@both_protocols
def test_a_signed_keep_alive_reaches_only_an_http_1_upstream(origin, proxy, protocol):
    signed = ["keep-alive", "Keep-Alive"]
    others = [["close"], ["keep-alive", "close"], ["keep-alive, X-Hop"]]
    for values in [[value] for value in signed] + others:
        assert proxy.get(origin, headers=[("Connection", value) for value in values]).status == 200
    seen = [request.header("Connection") for request in origin.requests]
    assert seen == (signed if protocol == "1.1" else [None, None]) + [None] * len(others)
    assert origin.opened == 1


def test_hop_by_hop_fields_of_a_response_stop_too(origin, proxy):
    origin.script(respond(headers=[
        ("Connection", "X-One"), ("Connection", "keep-alive, x-two"), ("X-One", "1"),
        ("X-Two", "2"), ("Keep-Alive", "timeout=7, max=99"), ("Proxy-Connection", "keep-alive"),
        ("Upgrade", "h2")]))
    response = proxy.get(origin)
    assert [name for name in ("X-One", "X-Two", "Proxy-Connection", "Upgrade")
            if response.header(name)] == []
    assert "max=99" not in (response.header("Keep-Alive") or "")


def test_connection_cannot_strip_the_framing_or_the_host(origin, proxy):
    origin.script(respond(headers={"Connection": "Content-Length"}))
    body = "GET /smuggled HTTP/1.1\r\nHost: x\r\n\r\n"
    response = proxy.post(origin, body=body, headers={"Connection": "Content-Length, Host"})
    assert response.text == "ok"
    assert [(r.host, r.text) for r in origin.requests] == [(origin.authority, body)]


@both_protocols
def test_offer_of_h2c_is_stripped(origin, proxy):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMA"}
    assert [proxy.get(origin, headers=offer).status for _ in range(2)] == [200, 200]
    assert [name for name in offer if origin.requests[0].header(name)] == []
    assert origin.opened == 1


def test_status_and_reason_are_kept_and_the_version_is_ours(origin, proxy):
    lines = ["1.0 299 Tr\xe8s  bien", "1.1 404 ", "1.1 200", "1.1 999 Request denied"]
    origin.script(*(raw(f"HTTP/{line}\r\nContent-Length: 0\r\n\r\n") for line in lines))
    responses = [proxy.get(origin) for _ in lines]
    assert [(r.version, r.status) for r in responses] == [
        ("1.1", 299), ("1.1", 404), ("1.1", 200), ("1.1", 999)]
    assert responses[0].reason == "Tr\xe8s  bien"


@both_protocols
def test_date_is_added_only_where_it_is_missing(origin, proxy):
    origin.script(respond(), respond(headers={"Date": "Sun, 06 Nov 1994 08:49:37 GMT"}))
    added = email.utils.parsedate_to_datetime(proxy.get(origin).header("Date"))
    assert abs(added.timestamp() - time.time()) < 60
    assert proxy.get(origin).values("Date") == ["Sun, 06 Nov 1994 08:49:37 GMT"]


def test_via_is_left_alone_by_default(origin, proxy):
    assert proxy.get(origin, headers={"Via": "1.1 first"}).header("Via") is None
    assert origin.requests[0].header("Via") == "1.1 first"


def test_via_is_appended_both_ways_when_asked(origin, keepwarm):
    origin.script(respond(headers={"Via": "1.1 cdn"}))
    response = keepwarm({"via": True}).get(origin, headers={"Via": "1.1 first"}, version="1.0")
    assert origin.requests[0].header("Via").startswith("1.1 first, 1.0 keepwarm")
    assert response.header("Via").startswith("1.1 cdn, 1.1 keepwarm")


@both_protocols
def test_max_forwards_counts_down_on_options_and_trace(origin, proxy):
    for method in ("OPTIONS", "TRACE", "GET"):
        proxy.request(method, origin, headers={"Max-Forwards": 5})
    assert [request.header("Max-Forwards") for request in origin.requests] == ["4", "4", "5"]


def test_max_forwards_zero_is_answered_here(origin, proxy):
    headers = {"Max-Forwards": 0, "Authorization": "Bearer s3cret"}
    assert proxy.request("OPTIONS", origin, headers=headers).status in (200, 204)
    assert "s3cret" not in proxy.request("TRACE", origin, headers=headers).text
    assert origin.opened == 0


def test_client_is_told_how_long_it_may_stay_idle(origin, keepwarm):
    proxy = keepwarm({"limits": {"client_idle_timeout": "40s"}})
    announced = proxy.get(origin).header("Keep-Alive")
    assert announced.startswith("timeout=") and 30 <= int(announced[8:]) <= 40


@both_protocols
def test_interim_responses_are_relayed_before_the_final_one(origin, proxy):
    origin.script(sequence(interim(102), interim(103, {"Link": "</a.css>"}), respond(201)))
    response = proxy.get(origin)
    assert [each.status for each in response.interim + [response]] == [102, 103, 201]
    assert response.interim[1].header("Link") == "</a.css>"
    assert response.header("Link") is None


def test_interim_responses_may_share_a_segment_with_the_final_one(origin, proxy):
    origin.default = raw("HTTP/1.1 103 Early Hints\r\n\r\n" * 2 +
                         "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
    for _ in range(2):
        response = proxy.get(origin)
        assert ([each.status for each in response.interim], response.text) == ([103, 103], "ok")
    assert origin.opened == 1


@both_protocols
def test_http_1_0_client_sees_no_interim_response(origin, proxy):
    origin.script(sequence(interim(100), interim(103), respond()))
    response = proxy.post(origin, version="1.0", headers={"Expect": "100-continue"})
    assert (response.interim, response.status) == ([], 200)


@both_protocols
def test_bodiless_responses_keep_their_fields_and_both_connections(origin, proxy):
    origin.script(respond(body=b"12345"), respond_chunked(b"unsized"), respond(204),
                  respond(304, headers={"Content-Length": 77, "ETag": '"v1"'}), respond(body=b""))
    client = proxy.connect()
    assert client.request("HEAD", origin).header("Content-Length") == "5"
    assert client.request("HEAD", origin).header("Content-Length") is None
    no_content = client.get(origin)
    assert no_content.header("Content-Length") is no_content.header("Transfer-Encoding") is None
    assert client.get(origin).header("ETag") == '"v1"'
    assert [client.get(origin).text for _ in range(2)] == ["", "ok"]
    assert origin.opened == 1


@both_protocols
def test_empty_post_keeps_its_length(origin, proxy):
    proxy.post(origin, body=b"")
    assert origin.requests[0].header("Content-Length") == "0"


@both_protocols
def test_large_heads_within_the_limit_pass_both_ways(origin, proxy):
    big = {f"X-Token-{n}": str(n) * 12_000 for n in range(4)}
    origin.script(respond(headers=big))
    response = proxy.get(origin.url + "q" * 8000, headers=big)
    for message in (origin.requests[0], response):
        assert {name: message.header(name) for name in big} == big
