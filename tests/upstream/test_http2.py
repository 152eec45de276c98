"""HTTP/2 to the upstream: choosing it, sharing a connection, and translating."""

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from support import (Gate, echo, in_background, raw, respond, respond_chunked, sequence, stall,
                     wait_until)
from support.flow import MIB, Flood, upload


@pytest.fixture
def protocol():
    return "2"


@pytest.fixture
def speaking(keepwarm, ca):
    """speaking("auto") starts a daemon with that http_version."""
    return lambda version: keepwarm(
        {"defaults": {"http_version": version, "tls": {"ca_file": ca.file}}})


def held(proxy, origin, count):
    """Brings `count` reads to the origin at once. Returns a function that lets them finish."""
    gate = Gate()
    origin.script(*[gate.then(echo())] * count)
    clients = [proxy.start_request("OPTIONS", origin, body=str(n)) for n in range(count)]
    gate.wait_for(count)

    def finish():
        gate.open()
        assert [client.response().text for client in clients] == [str(n) for n in range(count)]
    return finish


def requests_per_connection(origin):
    return sorted((len(connection.requests) for connection in origin.connections), reverse=True)


@pytest.mark.parametrize("setting, offered, secure, spoken", [
    ("1.1", "auto", True, "1.1"),
    ("auto", "auto", True, "2"),
    ("auto", "1.1", True, "1.1"),
    ("auto", "auto", False, "1.1"),
    ("2", "auto", True, "2"),
    ("2", "auto", False, "2"),
])
def test_choice_of_protocol(make_origin, speaking, ca, setting, offered, secure, spoken):
    origin = make_origin(protocol=offered, tls=secure and ca.server_context())
    proxy = speaking(setting)
    assert [proxy.get(origin).text for _ in range(2)] == ["ok", "ok"]
    assert [request.version for request in origin.requests] == [spoken] * 2
    assert origin.opened == 1


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_required_http2_never_falls_back(nginx, speaking, tls):
    server = nginx(tls=tls)
    response = speaking("2").post(server)
    assert response.status == 502
    assert "http_version" in response.text
    assert "POST" not in [request.method for request in server.served()]


@pytest.mark.parametrize("setting", ["auto", "2"])
def test_cold_burst_dials_once(tls_origin, speaking, setting):
    proxy = speaking(setting)
    finish = held(proxy, tls_origin, 50)
    row = proxy.route(tls_origin)
    assert (row["leased"], row["available"], row["pending"], row["streams"]) == (1, 0, 0, 50)
    finish()
    proxy.wait_for(leased=0, available=1, reused=49, streams=0)
    assert tls_origin.opened == 1


def test_burst_that_falls_back_gets_a_connection_each(make_origin, speaking, ca):
    origin = make_origin(protocol="1.1", tls=ca.server_context())
    held(speaking("auto"), origin, 5)()
    assert origin.opened == 5


def test_connection_is_filled_to_its_limit_before_the_next_opens(make_origin, proxy):
    origin = make_origin(max_streams=4)
    held(proxy, origin, 10)()
    assert requests_per_connection(origin) == [4, 4, 2]
    assert [connection.http2.refused for connection in origin.connections] == [0, 0, 0]


def test_raised_stream_limit_lets_waiters_in(make_origin, keepwarm):
    origin = make_origin(max_streams=1)
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    finish = held(proxy, origin, 1)
    waiter = proxy.start_request("GET", origin)
    proxy.wait_for(leased=1, pending=1)
    origin.connections[0].http2.set_max_streams(2)
    assert waiter.response().text == "ok"
    finish()


@pytest.mark.parametrize("limit", [0, 1])
def test_lowered_stream_limit_sends_newcomers_elsewhere(origin, proxy, limit):
    finish = held(proxy, origin, 2)
    origin.script(sequence(lambda exchange: exchange.session.set_max_streams(limit), respond()))
    assert [proxy.get(origin).text for _ in range(2)] == ["ok", "ok"]
    finish()
    assert requests_per_connection(origin) == [3, 1]
    assert origin.connections[0].http2.refused == 0


def test_retiring_connection_finishes_its_streams_and_takes_no_more(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_requests": 3}})
    finish = held(proxy, origin, 3)
    assert proxy.get(origin).text == "ok"
    finish()
    assert requests_per_connection(origin) == [3, 1]
    proxy.wait_closed(origin, max_requests=1)


def test_connection_that_is_never_idle_still_obeys_the_ttl(origin, keepwarm):
    proxy = keepwarm({"defaults": {"ttl": "300ms"}})
    finish = held(proxy, origin, 1)
    wait_until(lambda: proxy.get(origin).status != 200 or origin.opened == 2)
    finish()
    wait_until(lambda: origin.connections[0].closed)
    assert set(proxy.closed(origin)) == {"ttl"}
    assert not any(proxy.route(origin)["errors"].values())


def test_drain_lets_streams_finish(origin, proxy):
    finish = held(proxy, origin, 2)
    assert proxy.admin("/drain", "POST").status == 200
    assert proxy.get(origin).text == "ok"
    finish()
    proxy.wait_closed(origin, drained=1)


def test_min_idle_opens_a_connection_that_is_ready_for_streams(origin, keepwarm):
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "min_idle": 1}]})
    proxy.wait_for(available=1)
    held(proxy, origin, 3)()
    assert requests_per_connection(origin)[0] == 3
    assert proxy.route(origin)["reused"] == 3


def test_validation_is_a_ping(origin, keepwarm):
    proxy = keepwarm({"defaults": {"validate_after_inactivity": 0, "validate_timeout": "10s",
                                   "validate_request": "HEAD /health"}})
    for _ in range(2):
        assert proxy.post(origin).text == "ok"
        proxy.settle()
    assert [request.method for request in origin.requests] == ["POST", "POST"]
    assert (origin.opened, origin.connections[0].http2.pings) == (1, 1)


def test_unanswered_ping_costs_the_connection_and_not_the_request(origin, keepwarm):
    proxy = keepwarm({"defaults": {"validate_after_inactivity": 0, "validate_timeout": "100ms",
                                   "validate_request": "HEAD /health"}})
    proxy.get(origin)
    proxy.settle()
    origin.connections[0].http2.deaf = True
    assert proxy.post(origin).text == "ok"
    assert proxy.closed(origin) == {"validation_failed": 1}


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_upgrades_and_logins_take_http_1_1(make_origin, speaking, ca, secure):
    origin = make_origin(protocol="auto", tls=secure and ca.server_context())
    origin.script(respond(), raw("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\n"))
    proxy, login = speaking("2"), {"Authorization": "NTLM hello"}
    proxy.get(origin)
    assert proxy.get(origin, headers={"Connection": "upgrade", "Upgrade": "chat"}).status == 101
    client = proxy.connect()
    assert [client.get(origin, headers=login).status, client.get(origin).status] == [200, 200]
    proxy.get(origin)
    assert [request.version for request in origin.requests] == ["2", "1.1", "1.1", "1.1", "2"]
    assert origin.opened == 3


def test_declined_upgrade_does_not_turn_the_route_to_http_1_1(make_origin, speaking, ca):
    origin = make_origin(protocol="auto", tls=ca.server_context())
    proxy = speaking("2")
    assert proxy.get(origin, headers={"Connection": "upgrade", "Upgrade": "chat"}).status == 200
    proxy.get(origin)
    assert [request.version for request in origin.requests] == ["1.1", "2"]


@pytest.mark.parametrize("leave", ["close", "reset"])
def test_client_that_leaves_resets_only_its_stream(origin, proxy, leave):
    finish = held(proxy, origin, 2)
    origin.script(stall())
    client = proxy.start_request("GET", origin)
    wait_until(lambda: len(origin.requests) == 3)
    getattr(client, leave)()
    wait_until(lambda: origin.connections[0].http2.resets == [ErrorCodes.CANCEL])
    finish()
    assert (proxy.get(origin).text, origin.opened) == ("ok", 1)


def test_abandoned_downloads_give_their_share_of_the_window_back(origin, proxy):
    origin.script(*(Flood(64 * MIB) for _ in range(20)), Flood(4 * MIB))
    for _ in range(20):
        client = proxy.start_request("GET", origin)
        client.response_head()
        client.reset()
    assert (len(proxy.get(origin).body), origin.opened) == (4 * MIB, 1)


def test_stalled_client_holds_up_no_other_and_costs_at_most_a_mebibyte(origin, keepwarm, tmp_path):
    """A unix socket's buffer is small and fixed, so the rest of what was sent is in keepwarm."""
    socket_buffer = 300 << 10
    floods = [Flood(16 * MIB) for _ in range(3)]
    origin.script(*floods, Flood(8 * MIB))
    proxy = keepwarm({"listen": f"unix:{tmp_path}/s"})
    stalled = [proxy.connect(tmp_path / "s").send_request("GET", origin) for _ in floods]
    assert max(flood.wait_until_blocked() for flood in floods) <= MIB + socket_buffer

    assert len(proxy.connect(tmp_path / "s").get(origin).body) == 8 * MIB
    assert len(stalled[0].response().body) == 16 * MIB
    assert origin.opened == 1


def test_stalled_upload_holds_up_no_other(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    origin.script(Gate().hold, echo())
    flood = Flood(64 * MIB)
    in_background(upload, proxy.connect(), origin, flood)
    flood.wait_until_blocked()
    assert len(proxy.post(origin, bytes(MIB)).body) == MIB
    assert origin.opened == 1


def test_a_window_starts_small_and_is_widened_for_a_large_response(origin, proxy):
    def window_of(exchange):
        return exchange.session.h2.local_flow_control_window(exchange.stream_id)

    def large(exchange):
        exchange.send_head(200, {"Content-Length": MIB})
        wait_until(lambda: window_of(exchange) == MIB // 2)
        exchange.send_body(bytes(MIB))
        exchange.end()

    origin.script(large, sequence(
        lambda exchange: wait_until(lambda: window_of(exchange) == MIB // 2), respond()))
    assert [len(proxy.get(origin).body) for _ in range(2)] == [MIB, 2]
    session = origin.connections[0].http2
    assert session.settings[SettingCodes.ENABLE_PUSH] == 0
    assert session.settings[SettingCodes.INITIAL_WINDOW_SIZE] == 4 << 10


def test_request_is_translated(tls_origin, speaking):
    speaking("2").post(tls_origin.url + "pay?id=7", headers=[
        ("SOAPAction", "Pay"), ("Cookie", "a=1; b=2"), ("X-Twice", "1"), ("X-Twice", "2"),
        ("TE", "deflate, trailers"), ("Connection", "TE")])
    [request] = tls_origin.requests
    assert request.pseudo == {":method": "POST", ":scheme": "https", ":path": "/pay?id=7",
                              ":authority": tls_origin.authority}
    assert ("soapaction", "Pay") in request.headers
    assert "; ".join(request.values("cookie")) == "a=1; b=2"
    assert request.values("x-twice") == ["1", "2"]
    assert (request.header("te"), request.header("content-length")) == ("trailers", "4")


def test_response_reads_as_if_an_http_1_server_wrote_it(origin, proxy):
    headers = [("Content-Type", "text/xml"), ("ETag", '"v1"'), ("WWW-Authenticate", "Basic"),
               ("X-Request-Id", "7"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    origin.script(respond(404, headers=headers), respond(299))
    response = proxy.get(origin)
    assert response.head.startswith(b"HTTP/1.1 404 Not Found\r\n")
    assert [field for field in response.headers if field in headers] == headers
    assert ("Content-Length", "2") in response.headers
    assert proxy.get(origin).status == 299


def test_response_that_ends_with_its_head_is_empty(origin, proxy):
    origin.default = lambda exchange: exchange.send_fields({":status": 200}, end=True)
    client = proxy.connect()
    assert [client.get(origin).body for _ in range(2)] == [b"", b""]
    assert proxy.get(origin, version="1.0").body == b""


def test_trailers_behind_a_sized_body_do_no_harm(origin, proxy):
    origin.default = respond_chunked(b"ok", headers={"Content-Length": 2}, trailers={"X-Sum": "1"})
    client = proxy.connect()
    assert [client.get(origin).text for _ in range(2)] == ["ok", "ok"]
    assert origin.opened == 1


def echo_after_reading(late_go_ahead=False):
    def step(exchange):
        body = b"".join(exchange.body_pieces())
        if late_go_ahead:
            exchange.send_head(100)
        exchange.send_head(200)
        exchange.send_body(body)
        exchange.end()
    return step


@pytest.mark.parametrize("upstream_sends_one", [False, True])
def test_an_app_gets_exactly_one_go_ahead(origin, proxy, upstream_sends_one):
    origin.default = echo_after_reading(late_go_ahead=upstream_sends_one)
    client = proxy.start_request("PUT", origin,
                                 headers={"Expect": "100-continue", "Content-Length": 4})
    assert client.response_head().status == 100
    response = client.send("data").response()
    assert (response.interim, response.text) == ([], "data")
