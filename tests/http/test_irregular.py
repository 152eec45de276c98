"""A response with one sensible reading is mended and delivered, and its connection is closed."""

import subprocess

import pytest

from support import both_protocols, raw, wait_until
from support.daemon import environment
from support.odd_replies import OddReply

OK = "HTTP/1.1 200 OK\r\n"
SIZED = "Content-Length: 2\r\n\r\nok"
CHUNKS = "\r\n2\r\nok\r\n0\r\n\r\n"
CHUNKED = OK + "Transfer-Encoding: chunked\r\n\r\n"

# Each reply has the body "ok". Beside it are its fields that start with X, as the app gets them.
MENDED = {
    OK + "Content-Length: 9\r\nTransfer-Encoding: chunked\r\n" + CHUNKS: [],
    OK + "Transfer-Encoding: chunked, chunked\r\n" + CHUNKS: [],
    OK + "Transfer-Encoding: chunked\r\n" * 2 + CHUNKS: [],
    OK + "Transfer-Encoding: identity\r\n" + SIZED: [],
    "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n" + CHUNKS: [],
    OK + "Content-Length: 2\r\n" + SIZED: [],
    CHUNKED + "2\nok\n0\n\n": [],
    CHUNKED + "2\r\nok\r\r\n0\r\n\r\n": [],
    CHUNKED + "2\r\nok\r\n0\r\nno colon\r\n\r\n": [],
    OK + "Connection: keep-alive,\r\n X-Hop\r\nX-Hop: 1\r\n" + SIZED: [],
    OK + "X-A: a\rb\r\n" + SIZED: [("X-A", "a b")],
    OK + "X-A: a\r\r\n" + SIZED: [("X-A", "a")],
    OK + "X-A: a\r\n\tb\r\nX-B : c\r\n" + SIZED: [("X-A", "a b"), ("X-B", "c")],
    OK + "X-A: a\n" + SIZED: [("X-A", "a")],
    "HTTP/1.1 200 OK\r\r\nContent-Length: 2\r\r\n\r\r\nok": [],
    **{OK + f"X-A: a\r\n{line}\r\nX-B: b\r\n" + SIZED: [("X-A", "a"), ("X-B", "b")]
       for line in ("X Y: a", "X/Y: a", "X\xc3\xa9: a", "no colon", ": a", "X Y: a\r\n more",
                    "Content Transfer Encoding: binary", "X Original Content Length: 9")},
    OK + "Content-Length: 2; charset=utf-8\r\n\r\nok": [],
    OK + "Content-Length: -1\r\nTransfer-Encoding: chunked\r\n" + CHUNKS: [],
    OK + "Transfer-Encoding: binary\r\n" + SIZED: [],
    OK + "Transfer-Encoding: UTF-8\r\n" + SIZED: [],
    CHUNKED + "2;\x01\r\nok\r\n0\r\n\r\n": [],
    "http/1.1 200 OK\r\n" + SIZED: [],
    OK + " X-A: a\r\n" + SIZED: [],
    "HTTP/1.1 200OK\r\n" + SIZED: [],
    "HTTP/1.1 200.1 OK\r\n" + SIZED: [],
    "HTTP/1.1 200 O\rK\r\n" + SIZED: [],
}


def test_each_is_delivered_and_its_connection_is_not_reused(origin, proxy):
    client = proxy.connect()
    for count, (reply, fields) in enumerate(MENDED.items(), 1):
        origin.script(raw(reply))
        response = client.get(origin)
        assert (response.status, response.text) == (200, "ok"), reply
        assert [field for field in response.headers if field[0][0] == "X"] == fields, reply
        wait_until(lambda: origin.open_now == 0)
        assert origin.opened == count


def test_doctor_names_irregular_replies_as_the_reason_for_no_reuse(origin, proxy):
    origin.default = raw(OK + "X Y: a\r\n" + SIZED)
    assert {proxy.get(origin).status for _ in range(10)} == {200}
    proxy.settle()
    [finding] = proxy.admin_json("/doctor")["findings"]
    assert finding["code"] == "no_reuse" and "irregular" in finding["evidence"]
    assert "wire_log: true" in finding["advice"]


def test_unusual_but_regular_replies_keep_their_connection(origin, proxy):
    origin.script(raw("HTTP/1.1 200\r\nX-A:\r\nX-B:\t\xff \r\n" + SIZED),
                  raw("HTTP/1.1 200 \r\ntransfer-encoding:Chunked\r\n\r\n"
                      "02;a\r\nok\r\n0\r\nA: b\r\n\r\n"))
    assert [proxy.get(origin).text for _ in range(3)] == ["ok"] * 3
    assert origin.opened == 1


def test_iis_status_keeps_its_phrase(origin, proxy):
    origin.script(raw("HTTP/1.1 401.1 Denied\r\n" + SIZED))
    assert proxy.get(origin).head.startswith(b"HTTP/1.1 401 Denied\r\n")


def test_mending_never_hides_a_truncation(origin, proxy):
    for reply in (OK + "X Y: a\r\nContent-Length: 3\r\n\r\nok", CHUNKED + "2\nok\n",
                  OK + "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
                  OK + "Transfer-Encoding: identity\r\nContent-Length: 3\r\n\r\nok", OK + "X Y: a"):
        origin.script(raw(reply, close=True))
        assert proxy.outcome("GET", origin) in ("truncated", 502), reply


def test_refusal_quotes_its_line_escaped_and_masked(origin, proxy):
    expected = {
        OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n": '"Content-Length: 2"',
        OK + "Content Length: \x1b[2\xff\r\n\r\n": r'"Content Length: \x1b[2\xff"',
        OK + "Transfer-Encoding: gzip\r\n\r\n": '"Transfer-Encoding: gzip"',
        OK + "Set-Cookie: s3cret\0\r\n\r\n": '"Set-Cookie: ***"',
        OK + "X-A: 1\rSet-Cookie: s3cret\rContent-Length: 1\r\n\r\n": r'"X-A: 1\x0dSet-Cookie ***"',
        OK + "Location: http://u:s3cret@a/?s3cret\0\r\n\r\n": '"Location: http://***@a/?***"',
        OK + "Content-Length: " + "x" * 5000 + "\r\n\r\n": 'xxx..."',
        "HTTP/1.1 200\rContent-Length: 1\r\n\r\n": r'"HTTP/1.1 200\x0dContent-Length: 1"',
        "HTTP/1.1 20 OK\r\n\r\n": '"HTTP/1.1 20 OK"',
        "SSH-2.0-OpenSSH\r\n": '"SSH-2.0-OpenSSH"',
        CHUNKED + "zz\r\n": '"zz"',
        CHUNKED + " 5\r\n": '" 5"',
        " " + OK: '" HTTP/1.1 200 OK"',
    }
    for reply, quote in expected.items():
        origin.script(raw(reply))
        response = proxy.get(origin)
        assert response.status == 502 and quote in response.text, reply
    proxy.stop()
    assert "s3cret" not in proxy.log()


def test_wire_log_masks_what_odd_lines_and_urls_hold(origin, keepwarm):
    proxy = keepwarm({"defaults": {"wire_log": True}})
    origin.script(raw(OK + "Location: https://shop:s3cret@pay.test/done?to=a@b.test\r\n"
                      "Link: <https://shop:s3cret?@pay.test/>\r\nSet-Cookie s3cret\r\n"
                      "X-A: 1\rX-Token: s3cret\r\nX Api Key: s3cret\r\n" + SIZED))
    assert proxy.get(origin).status == 200
    proxy.stop()
    assert "https://***@pay.test/done?***" in proxy.log() and "s3cret" not in proxy.log()


@both_protocols
def test_request_with_a_fold_or_a_trailing_cr_is_mended(origin, proxy):
    client = proxy.connect()
    for _ in range(2):
        response = client.get(origin, headers={"Authorization": "Bearer t\r", "X-A": "a\r\n\tb"})
        assert response.status == 200
    assert [origin.requests[0].header(name) for name in ("Authorization", "X-A")] == [
        "Bearer t", "a b"]
    assert origin.opened == 1


@pytest.mark.parametrize("name, value, shown", [
    ("X[a]", "1", "X[a]"), ("X[token]", "s3cret", "X[token"), ("Authorization", "a\ns3cret", ""),
    ("Cookie", "a=1\nb=x:s3cret", "b=x")])
def test_refused_request_names_its_header_and_no_secret(origin, proxy, name, value, shown):
    response = proxy.get(origin, headers={name: value})
    assert response.status == 400 and shown in response.text and "s3cret" not in response.text


def curl(url, proxy_url, body_file):
    body_file.write_bytes(b"")
    result = subprocess.run(
        ["curl", "-qs", "-m", "10", "-x", proxy_url, "-o", body_file,
         "-w", "%{http_code} %header{x-mark}", url], env=environment(), capture_output=True)
    return result.returncode, result.stdout.split(), body_file.read_bytes()


def test_curl_gets_through_keepwarm_whatever_it_gets_direct(origin, proxy, tmp_path):
    compared = 0
    for reply in map(OddReply, range(60)):
        origin.default = raw(reply.bytes, close=True)
        meant = 0, [b"%d" % reply.status, reply.mark.encode()], reply.body
        assert curl(origin.url, proxy.url, tmp_path / "body") == meant, reply
        direct = curl(origin.url, "", tmp_path / "body")
        if direct[0] == 0:
            assert direct == meant, reply
            compared += 1
    assert compared >= 20
