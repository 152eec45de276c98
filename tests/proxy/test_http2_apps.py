"""Apps that speak HTTP/2: their messages, and the limits on their streams."""

import contextlib
import json

import pytest
from hyperframe import frame as frames

from support import (Gate, Truncated, echo, mirrored, raw, respond, respond_chunked, stays,
                     truncate, wait_until)
from support.http2_client import CANCEL, INTERNAL_ERROR, NO_ERROR, REFUSED_STREAM

pytestmark = mirrored
MIB = 1 << 20


def head_for(origin, *more, method="GET", path="/"):
    return [(":method", method), (":scheme", "https"), (":authority", origin.authority),
            (":path", path), *more]


@pytest.fixture
def app(origin, proxy):
    return proxy.connect().start(origin.authority)


def test_parallel_calls_share_one_connection_at_each_end(origin, proxy, app):
    gate = Gate()
    origin.default = gate.then(echo())
    streams = [app.open("GET", f"/{number}") for number in range(30)]
    gate.wait_for(30)
    gate.open()
    assert [stream.response().header("x-target") for stream in streams] == [
        f"/{number}" for number in range(30)]
    assert {request.version for request in origin.requests} == {"2"}
    assert (origin.opened, proxy.route(origin)["requests"]) == (1, 30)


def test_message_passes_whole_in_both_directions(origin, app):
    origin.script(respond_chunked("a", "b", headers=[("set-cookie", "x=1"), ("set-cookie", "y=2")],
                                  trailers={"grpc-status": "0"}))
    crumbs = [("cookie", "a=1"), ("x-between", "1"), ("cookie", "b=2")]
    stream = app.open("POST", "/path?q", [*crumbs, ("proxy-authorization", "secret")], end=False)
    response = stream.send("up").send_fields({"x-sum": "7"}).response()
    assert (response.text, response.trailers) == ("ab", [("grpc-status", "0")])
    assert response.values("set-cookie") == ["x=1", "y=2"]
    request = origin.requests[0]
    assert (request.target, request.host, request.headers) == ("/path?q", origin.authority, crumbs)
    assert (request.text, request.trailers) == ("up", [("x-sum", "7")])


def test_length_is_kept_beside_trailers(origin, app):
    origin.script(respond_chunked("a", "b", headers={"content-length": 2}, trailers={"x-sum": "7"}))
    response = app.get("/", headers={"te": "trailers"})
    assert (response.header("content-length"), response.trailers) == ("2", [("x-sum", "7")])


def test_connect_may_follow_another_request(origin, proxy):
    app = proxy.connect()
    assert app.wire.request("OPTIONS", origin.url, {"Max-Forwards": 0}).status == 200
    assert app.get(origin).status == 200


@pytest.mark.parametrize("how", ["goaway", "reset"])
def test_refusal_of_a_body_too_large_to_replay_lets_the_app_send_it_again(origin, app, how):
    def refuse(exchange):
        for _ in exchange.body_pieces():
            pass
        exchange.session.goaway(0) if how == "goaway" else exchange.reset_stream(REFUSED_STREAM)

    origin.script(refuse, echo())
    stream = app.open("POST", "/", end=False)
    stream.send(bytes(MIB), end=True)
    app.read_until(lambda: stream.message or stream.error is not None)
    assert (stream.message, stream.error) == (None, REFUSED_STREAM)
    assert app.post("/", bytes(MIB)).body == bytes(MIB)


def test_large_bodies_pass_through_small_windows(origin, proxy):
    origin.default = echo()
    body = bytes(range(256)) * (12 << 10)
    assert proxy.connect(window=20000).post(origin, body).body == body


def test_bodiless_responses_end_with_their_heads(origin, app):
    origin.script(respond(body=b"12345"), respond(204), respond(304))
    head = app.request("HEAD", "/")
    assert (head.header("content-length"), head.body) == ("5", b"")
    assert [app.get("/").status for _ in range(3)] == [204, 304, 200]


def test_interim_responses_are_passed_on(origin, app):
    def hint(exchange):
        exchange.send_head(103, {"link": "</a>"})
        echo()(exchange)

    origin.script(hint)
    stream = app.open("POST", "/", {"expect": "100-continue", "content-length": 2}, end=False)
    app.read_until(lambda: stream.interim)
    response = stream.send("up", end=True).response()
    assert ([each.status for each in response.interim], response.text) == ([100, 103], "up")


def test_app_is_served_over_http_1_when_the_upstream_stops_offering_http_2(origin, proxy, app):
    origin.tls.set_alpn_protocols(["http/1.1"])
    proxy.admin("/drain", "POST")
    origin.script(raw("HTTP/1.1 200 OK\r\nConnection: X-Hop\r\nX-Hop: 1\r\nX-Long: a\r\n b\r\n"
                      "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 7\r\n\r\n"))
    stream = app.open("POST", "/", [("cookie", "a=1"), ("cookie", "b=2")], end=False)
    response = stream.send("up", end=True).response()
    assert (response.text, response.trailers) == ("ok", [("x-sum", "7")])
    assert (response.header("x-hop"), response.header("x-long").split()) == (None, ["a", "b"])
    request = origin.requests[0]
    assert (request.version, request.values("cookie"), request.text) == ("1.1", ["a=1; b=2"], "up")


def test_kept_connection_outlives_the_stream_that_it_was_kept_for(origin, proxy, app):
    origin.tls.set_alpn_protocols(["http/1.1"])
    proxy.admin("/drain", "POST")
    origin.script(respond(401))
    assert [app.post("/").status, app.get("/").status] == [401, 200]
    assert origin.requests[0].connection is origin.requests[1].connection
    origin.hang_up_all()
    proxy.wait_for(available=0)
    assert app.get("/").status == 200


@pytest.mark.parametrize("length", [None, 100])
def test_response_that_is_cut_short_resets_only_its_stream(origin, app, length):
    origin.script(truncate(length=length))
    stream = app.open("GET", "/")
    with pytest.raises(Truncated):
        stream.response()
    assert (stream.message.text, stream.error) == ("half", INTERNAL_ERROR)
    assert app.get("/").status == 200


def test_malformed_request_gets_400_and_the_connection_goes_on(origin, app):
    usual = head_for(origin)
    for fields in [
        usual[1:], usual[:3], usual[:2] + usual[3:], usual + usual[3:], usual + [(":what", "x")],
        [("a", "1"), *usual], head_for(origin, method="GET /x"), head_for(origin, path="x"),
        head_for(origin, path="/ HTTP/1.1\r\nx: y"), head_for(origin, path=origin.url),
        head_for(origin, method="DELETE", path="/reports/#12"), head_for(origin, method="CONNECT"),
        *(usual + [field] for field in [
            ("Upper", "x"), ("a b", "x"), ("", "x"), ("a", "x\r\nb: y"), ("a", "x\0"),
            ("transfer-encoding", "chunked"), ("connection", "close"), ("host", "other.test"),
            ("content-length", "-1"), ("content-length", "5")]),
    ]:
        assert app.open_raw(fields).response().status == 400, fields
    assert (app.get("/").status, len(origin.requests)) == (200, 1)


@pytest.mark.parametrize("rest", ["more data", "bad trailers", "reset"])
def test_write_is_not_whole_upstream_until_its_stream_has_ended_well(origin, proxy, app, rest):
    stream = app.open("POST", "/", {"content-length": 4}, end=False).send("data")
    wait_until(lambda: origin.requests and origin.requests[0].body)
    if rest == "reset":
        stream.cancel()
    else:
        stream.send("!", end=True) if rest == "more data" else stream.send_fields({":path": "/"})
        assert stream.response().status == 400
    proxy.settle()
    assert (origin.requests[0].text, origin.requests[0].complete) == ("dat", False)


def test_guards_apply_to_each_stream(origin, keepwarm, tmp_path):
    log = tmp_path / "access"
    proxy = keepwarm({"log": {"access": log}})
    app, gate = proxy.connect().start(origin.authority), Gate()
    origin.script(gate.then(respond()))
    held = app.open("GET", "/held")
    assert app.get("/", headers={"host": "other.example.test"}).status == 421
    gate.wait_for()
    assert proxy.reload({"log": {"access": log}, "defaults": {"deny": True}}).status == 200
    refused = app.request("HEAD", "/denied")
    assert (refused.status, refused.error, refused.body) == (403, "http_request_denied", b"")
    gate.open()
    assert held.response().status == 200
    wait_until(lambda: len(log.read_text().splitlines()) == 3)
    assert [(line["status"], line["path"]) for line in map(json.loads, log.open())] == [
        (421, None), (403, "/denied"), (200, "/held")]
    assert [row["requests"] for row in proxy.admin_json("/apps")["apps"]] == [1]


def test_stalled_streams_block_no_other(origin, keepwarm):
    proxy = keepwarm({"limits": {"client_stall_timeout": "1s"}})
    app = proxy.connect(window=1000).start(origin.authority)
    origin.script(respond(body=bytes(MIB)), respond(body=bytes(2000)))
    unread = []
    for _ in range(2):
        unread.append(app.open("GET", "/"))
        unread[-1].reading = False
        unread[-1].response_head()
    unsent = app.open("POST", "/", end=False).send("part")
    assert app.get("/").status == 200
    assert unsent.response().status == 408
    app.read_until(lambda: all(stream.error == CANCEL for stream in unread))
    assert app.get("/").status == 200


def test_slow_answer_is_no_stall_of_the_app(origin, keepwarm):
    proxy = keepwarm({"limits": {"client_stall_timeout": "200ms"}})
    gate = Gate()
    origin.script(gate.then(respond_chunked("ok")))
    app = proxy.start_request("GET", origin)
    gate.wait_for()
    stays(lambda: not app.sync().streams[1].message, 0.3)
    gate.open()
    assert app.response().text == "ok"


def test_early_refusal_stops_a_long_upload_and_lets_a_short_one_end(origin, app):
    origin.default = lambda exchange: (exchange.send_head(413, {"content-length": 0}),
                                       exchange.end())
    long = app.open("POST", "/", {"content-length": 100 * MIB}, end=False).send(bytes(4 * MIB))
    assert (long.response().status, long.error) == (413, NO_ERROR)
    short = app.open("POST", "/", {"content-length": 4, "host": "other.test"}, end=False)
    assert short.response().status == 421
    short.send("data", end=True)
    assert (app.sync().goaways, short.error) == ([], None)


def test_head_past_the_limit_gets_431(origin, app):
    large = [(f"x-{number}", "v" * 1000) for number in range(70)]
    assert app.get("/", headers=large).status == 431
    assert app.request("HEAD", "/", large).body == b""
    assert app.get("/", headers=large[:60]).status == 200


def test_head_that_stalls_gets_408_and_an_idle_connection_closes(origin, keepwarm):
    proxy = keepwarm({"limits": {"client_head_timeout": "1s", "client_idle_timeout": "100ms"}})
    app = proxy.connect().start(origin.authority).sync()
    app.answers_pings = False
    stream = app.open_raw(head_for(origin), whole=False)
    assert stream.response().status == 408
    app.read_to_end()
    assert origin.requests == []


def test_streams_past_the_limit_are_refused(origin, keepwarm):
    gate = Gate()
    origin.default = gate.then(respond())
    proxy = keepwarm({"defaults": {"max_per_route": 1, "max_pending": 2000}})
    origin.max_streams = 1
    app = proxy.connect().start(origin.authority)
    last = [app.open("GET", "/") for _ in range(1001)][-1]
    app.read_until(lambda: last.error is not None)
    assert (app.settings[3], last.error) == (1000, REFUSED_STREAM)
    proxy.wait_for(pending=999)
    app.give_up()


def test_app_that_keeps_resetting_must_open_another_connection(origin, proxy, app):
    app.answers_pings = False
    for _ in range(1100):
        app.open("POST", "/", end=False).cancel()
    app.read_to_end()
    assert app.goaways[-1] == (1999, NO_ERROR)
    assert not any(request.complete for request in origin.requests)


def test_windows_that_an_app_ignores_end_its_connection(origin, proxy, app):
    origin.default = Gate().hold
    with contextlib.suppress(OSError):
        for _ in range(20):
            stream = app.open("POST", "/", {"content-length": 1}, end=False)
            app.send(*[frames.DataFrame(stream.id, bytes(16000))] * 4)
    wait_until(lambda: "it sends more than its HTTP/2 windows allow" in proxy.log())


def test_streams_stay_within_the_memory_budget(origin, keepwarm):
    origin.max_streams = 1
    origin.default = Gate().hold
    proxy = keepwarm({"limits": {"max_buffered": "1MiB"}, "defaults": {"max_per_route": 1}})
    app = proxy.connect().start(origin.authority).sync()
    streams = [app.open("POST", "/", end=False).send(bytes(16000)) for _ in range(200)]
    app.sync()
    assert streams[-1].error == REFUSED_STREAM or streams[-1].response().status == 503
    assert proxy.stats()["buffered_bytes"] < 1.2 * MIB
    app.close()
    wait_until(lambda: proxy.stats()["buffered_bytes"] == 0)
