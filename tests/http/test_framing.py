"""A message that could be read in two ways is refused, and never forwarded.

Each table runs against one daemon, and a failure lists every row that went wrong.
"""

import pytest

from support import Gate, raw, respond, sequence, stays, wait_until
from support.flow import MIB, NO_QUARANTINE

HEAD = "POST {url} HTTP/1.1\r\nHost: {host}\r\n"
CHUNKED = "Transfer-Encoding: chunked\r\n\r\n"
OK = "HTTP/1.1 200 OK\r\n"

AMBIGUOUS_FIELDS = [
    "Content-Length: 5\r\nContent-Length: 6",
    "Content-Length: 5, 6",
    "Content-Length: +5",
    "Content-Length: -1",
    "Content-Length: 0x5",
    "Content-Length: 5 5",
    "Content-Length: 5.0",
    "Content-Length:",
    "Content-Length: 18446744073709551621",
    "Content Length: 5",
    "Transfer-Encoding chunked",
    "Content-Length:\r\n 5",
    "X-A: nul\0inside",
    "X-A: 1\rContent-Length: 5",
]

BAD_REQUEST_FIELDS = AMBIGUOUS_FIELDS + [
    "Content-Length: 5\r\nTransfer-Encoding: chunked",
    "Transfer-Encoding: chunked\r\nContent-Length: 5",
    "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
    "Transfer-Encoding: chunked, chunked",
    "No colon here",
    ": no name",
    "Bad Name: 1",
    "Bad\x7fName: 1",
    "X-A: a\rb",
    "Content-Length: 5\r",
    "Transfer-Encoding: chunked\r",
    "X-A: 1\r\n Host: second.test",
    "Content-Length : 5",
    "Transfer-Encoding\t: chunked",
    "Transfer-Encoding: chunked, identity",
    "Transfer-Encoding: identity",
    "Transfer-Encoding: xchunked",
    "Transfer-Encoding: \x0bchunked",
    "Transfer-Encoding:",
    "X-A: 1\r\n Transfer-Encoding: chunked",
    "Host: second.test",
]

BAD_REQUEST_HEADS = [
    "POST {url} HTTP/1.0\r\nTransfer-Encoding: chunked\r\n",
    "GET {url} HTTP/1.1\r\n",
    "GET / HTTP/1.1\r\n",
    "GET / HTTP/1.0\r\n",
    "GET / HTTP/1.1\r\nHost:\r\n",
    "GET / HTTP/1.1\r\nHost: {host} x\r\n",
    "GET / HTTP/1.1\r\nHost: {host}/path\r\n",
    "GET / HTTP/1.1\r\nHost: {host}\r\r\n",
    "GET / HTTP/1.1\r\nHost:\r\n {host}\r\n",
    "GET / HTTP/1.1\r\n Host: {host}\r\n",
    *(line + "\r\nHost: {host}\r\n" for line in [
        "GET {url}",
        "GET {url} HTTP/1.1 extra",
        "GET {url} HTTP/1.",
        "GET {url} HTTP/11",
        "GET {url} FTP/1.1",
        "GET\t{url}\tHTTP/1.1",
        "G(T {url} HTTP/1.1",
        " {url} HTTP/1.1",
        "GET {url}a\0b HTTP/1.1",
        "GET {url}a\rb HTTP/1.1",
        "GET * HTTP/1.1",
        "GET relative HTTP/1.1",
        "GET ftp://{host}/ HTTP/1.1",
        "GET http:///path HTTP/1.1",
        "GET http://nowhere.test:0/ HTTP/1.1",
        "GET http://nowhere.test:65536/ HTTP/1.1",
        "GET http://[nowhere.test/ HTTP/1.1",
        "GET http://b\xc3\xbccher.test/ HTTP/1.1",
        "CONNECT nowhere.test HTTP/1.1",
        "CONNECT /path HTTP/1.1",
    ]),
]

BAD_CHUNKS = [
    "zz\r\nhello\r\n0\r\n\r\n",
    "\r\n5\r\nhello\r\n0\r\n\r\n",
    " 5\r\nhello\r\n0\r\n\r\n",
    "+5\r\nhello\r\n0\r\n\r\n",
    "0x5\r\nhello\r\n0\r\n\r\n",
    "5 5\r\nhello\r\n0\r\n\r\n",
    "10000000000000005\r\nhello\r\n0\r\n\r\n",
    "5;a\nb\r\nhello\r\n0\r\n\r\n",
    "5;a\rb\r\nhello\r\n0\r\n\r\n",
    "5\r\nhelloXX0\r\n\r\n",
    "4\r\nhello\r\n0\r\n\r\n",
    "5;" + "x" * 100_000 + "\r\nhello\r\n0\r\n\r\n",
    "5\r\nhello\r\n0\r\nX-Big: " + "x" * 100_000 + "\r\n\r\n",
]

BAD_REQUEST_CHUNKS = BAD_CHUNKS + [
    "5\nhello\r\n0\r\n\r\n",
    "5\r\r\nhello\r\n0\r\n\r\n",
    "5\r\nhello\n0\r\n\r\n",
    "5\r\nhello\r\n0\r\nGET / HTTP/1.1\r\n\r\n",
]

BAD_RESPONSE_HEADS = [OK + fields + "\r\n" for fields in AMBIGUOUS_FIELDS] + [
    "HTTP/1.1 20 OK\r\n",
    "HTTP/1.1 2000 OK\r\n",
    "HTTP/1.1 099 Low\r\n",
    "HTTP/1.1 abc OK\r\n",
    "HTTP/2.0 200 OK\r\n",
    "HTTP/1.1 101 Unasked\r\nConnection: upgrade\r\nUpgrade: websocket\r\n",
    "SSH-2.0-OpenSSH_9.2\r\n",
    "<html>No head at all</html>\r\n",
]


def refusal(proxy, origin, text):
    """The status with which keepwarm answers these bytes, or None unless it then hangs up."""
    with proxy.connect() as client:
        response = client.send(text.format(url=origin.url, host=origin.authority)).response()
        return response.status if response.error and client.is_closed_by_peer() else None


def unexpected(rows, outcome, *expected):
    return {row[:80]: seen for row in rows if (seen := outcome(row)) not in expected}


def test_malformed_request_heads_get_400(origin, proxy):
    heads = BAD_REQUEST_HEADS + [HEAD + fields + "\r\n" for fields in BAD_REQUEST_FIELDS]
    assert unexpected(heads, lambda head: refusal(proxy, origin, head + "\r\n0\r\n\r\n"), 400) == {}
    assert origin.opened == 0


def test_other_versions_of_http_are_refused(origin, proxy):
    heads = ["PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET {url} HTTP/3.0\r\nHost: {host}\r\n\r\n"]
    assert unexpected(heads, lambda head: refusal(proxy, origin, head), 400, 505) == {}


def test_malformed_chunks_never_complete_a_request(origin, proxy):
    assert unexpected(BAD_REQUEST_CHUNKS,
                      lambda body: refusal(proxy, origin, HEAD + CHUNKED + body), 400, 431) == {}
    assert stays(lambda: not any(request.complete for request in origin.requests))


def test_malformed_request_is_refused_in_its_turn(origin, proxy):
    client = proxy.start_request("GET", origin).send("nonsense\r\n\r\n")
    assert [client.response().status for _ in range(2)] == [200, 400]


def test_trailers_cannot_carry_framing_or_a_host(origin, proxy):
    body = "0\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\nHost: other.test\r\n\r\n"
    response = proxy.post(origin, body, headers={"Transfer-Encoding": "chunked"})
    assert response.status in (200, 400)
    assert [field for request in origin.requests for field in request.trailers] == []


def test_head_with_bare_line_feeds_is_forwarded_in_proper_form(origin, proxy):
    origin.script(raw("HTTP/1.1 200 OK\nContent-Length: 2\nX-Down: 2\n\nok"))
    client = proxy.connect().send(f"GET {origin.url} HTTP/1.1\nHost: x\nX-Up: 1\n\n")
    response = client.response()
    assert (response.text, response.header("X-Down")) == ("ok", "2")
    assert origin.requests[0].header("X-Up") == "1"


def test_malformed_response_heads_get_502_and_lose_their_connection(origin, proxy):
    def status(head):
        origin.script(raw(head + "\r\n0\r\n\r\n"))
        return proxy.outcome("GET", origin)

    assert unexpected(BAD_RESPONSE_HEADS, status, 502) == {}
    assert origin.opened == len(BAD_RESPONSE_HEADS)
    wait_until(lambda: origin.open_now == 0)


def test_malformed_chunks_never_complete_a_response(origin, proxy):
    def status(body):
        origin.script(raw(OK + CHUNKED + body))
        return proxy.outcome("GET", origin)

    assert unexpected(BAD_CHUNKS, status, 502, "truncated") == {}
    assert origin.opened == len(BAD_CHUNKS)


def test_harmless_sloppiness_of_an_origin_is_tidied(origin, proxy):
    origin.script(raw(OK + "X-Spaced : 1\r\nX-Folded: a\r\n\tb\r\nContent-Length:  002 \r\n\r\nok"),
                  raw(OK + "Content-Length: 2\r\nContent-Length: 2\r\n\r\nok"))
    tidied, repeated = proxy.get(origin), proxy.get(origin)
    assert (tidied.text, tidied.header("X-Spaced")) == ("ok", "1")
    assert tidied.header("X-Folded").split() == ["a", "b"]
    assert (repeated.text, repeated.values("Content-Length")) == ("ok", ["2"])


def test_unknown_transfer_coding_is_never_dropped_in_silence(origin, proxy):
    coded = "Transfer-Encoding: gzip, chunked\r\n\r\n3\r\nzip\r\n0\r\n\r\n"
    origin.script(raw(OK + coded))
    assert proxy.get(origin).error == "http_response_transfer_coding"
    assert refusal(proxy, origin, HEAD + coded) in (400, 501)


STRAY_BYTES = {
    "last chunk after HEAD": ("HEAD", OK + CHUNKED, "0\r\n\r\n"),
    "body after HEAD": ("HEAD", OK + "Content-Length: 5\r\n\r\n", "stray"),
    "last chunk after 204": ("GET", "HTTP/1.1 204 No Content\r\n" + CHUNKED, "0\r\n\r\n"),
    "body after 304": ("GET", "HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n", "stray"),
    "second response": ("GET", OK + "Content-Length: 0\r\n\r\n",
                        OK + "Content-Length: 5\r\n\r\nstray"),
    "body past its length": ("GET", OK + "Content-Length: 2\r\n\r\nok", "stray"),
}


@pytest.mark.parametrize("case", STRAY_BYTES)
def test_stray_bytes_end_their_connection(origin, proxy, case):
    method, response, stray = STRAY_BYTES[case]
    later = Gate()
    origin.script(raw(response + stray), sequence(raw(response), later, raw(stray)),
                  respond(body=b"mine"))
    client = proxy.connect()
    assert [client.request(method, origin).status < 400 for _ in range(2)] == [True, True]
    later.open()
    wait_until(lambda: origin.open_now == 0)
    assert client.post(origin).text == "mine"
    assert origin.opened == 3


@pytest.mark.parametrize("method, expected", [("GET", 200), ("POST", 502)])
def test_stray_chunk_that_crosses_the_next_request_is_no_answer(origin, proxy, method, expected):
    origin.script(raw(OK + CHUNKED), raw("0\r\n\r\n"))
    assert proxy.request("HEAD", origin).status == 200
    assert proxy.request(method, origin).status == expected
    assert [request.method for request in origin.requests].count("POST") <= 1


@pytest.mark.parametrize("body", ["<html>", "hello", "Hello"])
def test_late_body_of_a_head_is_no_answer_however_it_starts(origin, proxy, body):
    origin.script(respond(body=body.encode()), sequence(raw(body), respond()))
    assert proxy.request("HEAD", origin).status == 200
    assert proxy.get(origin).text == "ok"


@pytest.mark.parametrize("framing", ["Content-Length: 5\r\n\r\n", CHUNKED])
def test_204_that_promises_a_body_is_not_trusted_with_another_request(origin, proxy, framing):
    origin.script(raw("HTTP/1.1 204 No Content\r\n" + framing))
    assert [proxy.get(origin).status for _ in range(2)] == [204, 200]
    assert origin.opened == 2


def test_request_limits_are_414_and_431(origin, keepwarm):
    proxy = keepwarm({"limits": {"max_header_size": "4KiB"}})
    assert proxy.get(origin.url + "a" * 3000).status == 200
    assert proxy.get(origin.url + "a" * 5000).status == 414
    too_large = proxy.get(origin, headers={"Cookie": "a" * 5000})
    assert too_large.status == 431
    assert "max_header_size" in too_large.text
    assert len(origin.requests) == 1


def test_endless_head_is_refused_without_waiting_for_its_end(origin, proxy):
    assert refusal(proxy, origin, "GET {url}" + "a" * 200_000) == 414
    assert refusal(proxy, origin, HEAD + "X-A: 1\r\n" * 30_000) == 431
    assert refusal(proxy, origin, "\r\n" * 100_000) in (400, 414, 431)


def test_count_of_fields_is_limited_both_ways(origin, proxy):
    assert proxy.get(origin, headers=[("A", "1")] * 100).status == 200
    assert proxy.get(origin, headers=[("A", "1")] * 5000).status == 431
    origin.script(respond(headers=[("A", "1")] * 5000))
    assert proxy.get(origin).status == 502


def test_endless_interim_responses_to_a_stalled_client_do_not_pile_up(origin, keepwarm):
    def babble(exchange):
        for _ in range(100_000):
            exchange.connection.send("HTTP/1.1 103 Early Hints\r\n\r\n" * 100)

    origin.script(babble)
    proxy = keepwarm({"limits": {"client_stall_timeout": "300ms"}}, env=NO_QUARANTINE)
    before = proxy.resident_bytes()
    proxy.start_request("GET", origin)
    wait_until(lambda: origin.opened and origin.open_now == 0)
    assert proxy.resident_bytes() - before < 4 * MIB
