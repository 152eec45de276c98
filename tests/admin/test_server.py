"""How the admin endpoint reads requests and frames its replies."""

import json

import pytest


@pytest.mark.parametrize("framing", [
    b"Content-Length: 3\r\n\r\na=b",
    b"Transfer-Encoding: chunked\r\n\r\n3\r\na=b\r\n0\r\n\r\n",
], ids=["length", "chunked"])
def test_a_small_body_is_skipped_however_it_arrives(proxy, framing):
    client = proxy.connect(proxy.admin_port)
    request = b"POST /drain HTTP/1.1\r\n" + framing + b"\r\n"
    for byte in request:
        client.send(bytes([byte]))
    client.send(request + b"GET /healthz HTTP/1.1\r\n\r\n")
    assert [client.response().status for _ in range(3)] == [200] * 3


def test_a_request_behind_a_reload_is_answered_after_it(proxy):
    client = proxy.connect(proxy.admin_port)
    client.send(b"POST /reload HTTP/1.1\r\n\r\nGET /healthz HTTP/1.1\r\n\r\n")
    assert [client.response().text for _ in range(2)] == ["reloaded\n", "ok\n"]


def test_a_reply_in_parts_suits_head_and_http_1_0(keepwarm):
    proxy = keepwarm({"upstreams": [{"match": f"host{number}.test"} for number in range(500)]})
    client = proxy.connect(proxy.admin_port)
    assert client.request("HEAD", "/config").status == 200
    response = client.request("GET", "/config", {"Connection": "keep-alive"}, version="1.0")
    assert response.header("Content-Length") is None
    assert response.header("Transfer-Encoding") is None and json.loads(response.text)
    assert client.is_closed_by_peer()


@pytest.mark.parametrize("query", ["route=http://a%00b", "route=%", "route=http://a&since=-1", "&"])
def test_a_malformed_query_is_refused(proxy, query):
    assert proxy.admin(f"/history?{query}").status == 400
