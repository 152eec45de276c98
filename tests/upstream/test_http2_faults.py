"""HTTP/2 upstreams that go away, refuse, reset or break the rules."""

import pytest
from h2.errors import ErrorCodes
from hyperframe.frame import DataFrame, GoAwayFrame, PingFrame, SettingsFrame

from support import Gate, Truncated, echo, respond, respond_chunked, sequence, stall, wait_until
from support.flow import MIB
from support.http2 import Http2Session


@pytest.fixture
def protocol():
    return "2"


@pytest.fixture
def sharing(keepwarm):
    """A daemon whose writes share connections with other requests."""
    return keepwarm({"defaults": {"abandoned_writes": "send"}})


def reset_stream(code):
    def step(exchange):
        exchange.read_body()
        exchange.reset_stream(code)
    return step


def go_away_before_it(exchange):
    """GOAWAY that says this stream was not processed."""
    exchange.read_body()
    exchange.session.goaway(last_stream=max(exchange.stream_id - 2, 0))


REFUSALS = {"goaway": go_away_before_it, "refused": reset_stream(ErrorCodes.REFUSED_STREAM)}
each_refusal = pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)


@each_refusal
@pytest.mark.parametrize("warm", [True, False], ids=["reused", "new"])
def test_refused_post_is_replayed(origin, proxy, refusal, warm):
    if warm:
        proxy.get(origin)
    origin.script(refusal, echo())
    body = bytes(range(250)) * 240
    assert proxy.post(origin, body).body == body
    assert proxy.route(origin)["retries"] == 1


@each_refusal
def test_refused_post_whose_body_is_gone_is_a_502(origin, proxy, refusal):
    origin.script(refusal)
    assert proxy.post(origin, bytes(MIB)).status == 502
    assert len(origin.requests) == 1


@each_refusal
def test_endless_refusals_end_in_a_502(origin, proxy, refusal):
    origin.default = refusal
    assert proxy.post(origin).status == 502
    assert len(origin.requests) <= 20


def test_goaway_divides_what_is_finished_from_what_is_replayed(origin, sharing):
    proxy = sharing
    gate = Gate()
    origin.script(gate.then(echo()), go_away_before_it, echo())
    accepted = proxy.start_request("POST", origin, body="accepted")
    gate.wait_for()
    assert proxy.post(origin, "refused").text == "refused"
    gate.open()
    assert accepted.response().text == "accepted"
    assert [[request.text for request in each.requests] for each in origin.connections] == [
        ["accepted", "refused"], ["refused"]]
    proxy.wait_closed(origin, goaway=1)


def test_graceful_goaway_in_two_steps_loses_nothing(origin, proxy):
    gate = Gate()
    origin.script(gate.then(echo()))
    client = proxy.start_request("POST", origin, body="paid")
    gate.wait_for()
    origin.connections[0].http2.goaway(last_stream=2**31 - 1)
    assert proxy.post(origin).text == "ok"
    origin.connections[0].http2.goaway(last_stream=1)
    gate.open()
    assert (client.response().text, origin.opened) == ("paid", 2)


def test_goaway_on_an_idle_connection_closes_it(origin, proxy):
    proxy.get(origin)
    origin.connections[0].http2.goaway()
    proxy.wait_closed(origin, goaway=1)
    wait_until(lambda: origin.open_now == 0)


def test_post_that_goaway_accepted_is_not_replayed_when_the_connection_dies(origin, proxy):
    proxy.get(origin)
    origin.script(sequence(lambda exchange: exchange.read_body(),
                           lambda exchange: exchange.session.goaway(code=ErrorCodes.INTERNAL_ERROR),
                           lambda exchange: exchange.hang_up()))
    assert proxy.post(origin).status == 502
    assert len(origin.requests) == 2


@pytest.mark.parametrize("code", ["NO_ERROR", "INTERNAL_ERROR", "CANCEL"])
def test_other_resets_are_no_licence_to_replay_a_post(origin, proxy, code):
    origin.script(respond(), reset_stream(ErrorCodes[code]))
    assert [proxy.post(origin).status for _ in range(3)] == [200, 502, 200]
    assert (len(origin.requests), origin.opened) == (3, 1)


def test_refusal_after_a_response_began_is_no_licence_either(origin, proxy):
    origin.script(sequence(lambda exchange: exchange.send_head(200), REFUSALS["refused"]))
    assert proxy.outcome("POST", origin) in (502, "truncated")
    assert len(origin.requests) == 1


def test_requests_lost_together_are_replayed_on_one_connection(origin, proxy):
    proxy.get(origin)
    origin.script(*[stall()] * 3)
    clients = [proxy.start_request("GET", origin) for _ in range(3)]
    wait_until(lambda: len(origin.requests) == 4)
    origin.hang_up_all()
    assert {client.response().status for client in clients} == {200}
    proxy.wait_for(leased=0, available=1, opened=2)


def test_dead_connection_replays_its_gets_and_fails_its_posts(origin, sharing):
    proxy = sharing
    proxy.get(origin)
    origin.script(*[stall()] * 4)
    clients = [proxy.start_request(method, origin, body=b"") for method in ("GET", "POST") * 2]
    wait_until(lambda: len(origin.requests) == 5)
    origin.connections[0].hang_up()
    assert [client.response().status for client in clients] == [200, 502, 200, 502]
    assert [request.method for request in origin.requests[5:]] == ["GET", "GET"]


@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.parametrize("code", ["NO_ERROR", "INTERNAL_ERROR"])
def test_reset_in_the_body_is_visible_as_truncation(origin, proxy, version, code):
    gate = Gate()
    origin.script(respond_chunked(b"half", gate))
    client = proxy.start_request("GET", origin, version=version)
    response = client.response_head()
    gate.wait_for()
    gate.arrivals[0].reset_stream(ErrorCodes[code])
    with pytest.raises(Truncated):
        client.read_body(response)
    assert (proxy.get(origin).text, origin.opened) == ("ok", 1)


def test_complete_response_survives_a_reset_that_stops_the_upload(origin, proxy):
    def answer_early(exchange):
        exchange.send_head(413)
        exchange.send_body(b"too big")
        exchange.end()
        exchange.reset_stream(ErrorCodes.NO_ERROR)

    origin.script(answer_early)
    assert proxy.post(origin, bytes(8 * MIB)).text == "too big"
    assert (proxy.get(origin).text, origin.opened) == ("ok", 1)


def test_complete_response_survives_its_connection_while_the_client_is_slow(origin, keepwarm,
                                                                            tmp_path):
    body = bytes(range(250)) * 2000
    origin.script(sequence(respond(body=body), lambda exchange: exchange.connection.half_close()))
    proxy = keepwarm({"listen": f"unix:{tmp_path}/s"})
    client = proxy.connect(tmp_path / "s").send_request("GET", origin)
    wait_until(lambda: origin.opened and client.has_input() and not origin.open_now)
    assert client.response().body == body


MALFORMED_HEADS = [
    [("server", "no status")],
    [(":status", "20")],
    [(":status", "abc")],
    [(":status", "101")],
    [(":status", "200"), (":status", "200")],
    [(":status", "200"), (":path", "/")],
    [("x-first", "1"), (":status", "200")],
    *([(":status", "200"), field] for field in [
        ("X-Upper", "1"),
        ("bad name", "1"),
        ("x-split", "a\r\nSet-Cookie: injected=1"),
        ("x-nul", "a\0b"),
        ("connection", "close"),
        ("transfer-encoding", "chunked"),
        ("content-length", "-1"),
    ]),
]


def test_malformed_head_is_a_502_that_spares_the_other_streams(origin, sharing):
    proxy = sharing

    def status(fields):
        origin.script(lambda exchange: exchange.send_fields(fields))
        return proxy.outcome("GET", origin)

    gate = Gate()
    origin.script(gate.then(respond()))
    bystander = proxy.start_request("POST", origin, body=b"data")
    gate.wait_for()
    assert [fields for fields in MALFORMED_HEADS if status(fields) != 502] == []
    gate.open()
    assert (bystander.response().text, origin.opened) == ("ok", 1)


def test_body_that_belies_its_length_never_spills_into_the_next_response(origin, proxy):
    origin.script(respond_chunked(b"short", headers={"Content-Length": 10}),
                  respond_chunked(b"okHTTP/1.1 200 OK\r\n\r\n", headers={"Content-Length": 2}))
    assert {proxy.outcome("GET", origin) for _ in range(2)} <= {502, "truncated"}


def test_line_break_in_a_trailer_is_never_forwarded(origin, proxy):
    origin.script(respond_chunked(b"ok", trailers={"x-sum": "1\r\n\r\nHTTP/1.1 200 OK"}))
    assert proxy.outcome("GET", origin) in (502, "truncated")


def test_broken_framing_fails_the_connection(origin, proxy):
    data_on_stream_zero = DataFrame(1, b"x").serialize()[:5] + bytes(4) + b"x"
    origin.script(lambda exchange: exchange.session.send_raw(data_on_stream_zero))
    assert proxy.post(origin).error == "http_protocol_error"
    proxy.wait_closed(origin, error=1)
    assert proxy.post(origin).text == "ok"


def test_pings_do_not_hide_a_silent_stream_from_its_timeout(origin, keepwarm):
    def only_ping(exchange):
        while not exchange.abandoned() and not exchange.origin.ending.wait(0.02):
            exchange.session.send_raw(PingFrame(0, opaque_data=bytes(8)).serialize())

    origin.script(only_ping)
    assert keepwarm({"defaults": {"response_timeout": "200ms"}}).get(origin).status == 504


def test_timeout_of_one_stream_spares_the_others(origin, keepwarm):
    def drip_until_the_other_is_reset(exchange):
        exchange.send_head(200)
        while not exchange.session.resets and not exchange.origin.ending.wait(0.05):
            exchange.send_body(b".")
        exchange.end()

    origin.script(drip_until_the_other_is_reset, stall())
    proxy = keepwarm({"defaults": {"response_timeout": "1s"}})
    lively = proxy.start_request("GET", origin)
    response = lively.response_head()
    assert proxy.get(origin).status == 504
    assert set(lively.read_body(response).text) == {"."}


def test_connection_that_has_gone_silent_is_not_used_for_ever(origin, keepwarm):
    proxy = keepwarm({"defaults": {"response_timeout": "1s"}})
    proxy.get(origin)
    origin.connections[0].http2.deaf = True
    assert [proxy.post(origin).status for _ in range(2)] == [504, 200]


def test_server_that_never_sends_its_settings_times_out(origin, relay, keepwarm):
    proxy = keepwarm({"upstreams": [{
        "match": "*", "connect_to": relay(origin.port, delay=5).authority,
        "connect_timeout": "100ms", "response_timeout": "100ms"}]})
    assert proxy.get(origin).status == 504


def test_padding_does_not_use_up_the_window(origin, proxy):
    piece, count = bytes(256), 2500

    def padded(exchange):
        exchange.send_head(200)
        for _ in range(count):
            exchange.send_padded(piece, padding=255)
        exchange.end()

    origin.script(padded)
    assert proxy.get(origin).body == piece * count


def test_connection_that_refuses_everything_is_left_for_a_new_one(origin, proxy):
    origin.default = lambda exchange: (
        REFUSALS["refused"] if exchange.connection is origin.connections[0] else echo())(exchange)
    assert proxy.post(origin, "paid").text == "paid"


def test_goaway_right_behind_the_greeting_costs_only_a_dial(origin, proxy, monkeypatch):
    def greet_and_go_away(session):
        monkeypatch.undo()
        session.send_raw(SettingsFrame().serialize() + GoAwayFrame().serialize())
        session.deaf = True

    monkeypatch.setattr(Http2Session, "_greet", greet_and_go_away)
    assert proxy.post(origin).status == 200
    assert (len(origin.requests), origin.opened) == (1, 2)


def test_waiters_share_the_replacement_for_a_silent_connection(origin, keepwarm):
    proxy = keepwarm({"defaults": {"validate_after_inactivity": 0, "validate_timeout": "1s"}})
    proxy.get(origin)
    origin.connections[0].http2.deaf = True
    clients = [proxy.start_request("GET", origin) for _ in range(5)]
    assert {client.response().status for client in clients} == {200}
    assert proxy.route(origin)["opened"] == 2


def test_empty_response_with_the_most_fields_allowed(origin, proxy):
    fields = [(f"x-{number}", "") for number in range(512)]
    origin.script(lambda exchange: exchange.send_fields([(":status", 200), *fields], end=True))
    response = proxy.get(origin)
    assert (response.status, response.body) == (200, b"")
