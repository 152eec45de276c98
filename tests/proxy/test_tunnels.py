"""CONNECT and Upgrade: bytes both ways, outside the pool."""

import pathlib
import random

import pytest

from support import (PATIENCE, Gate, format_request, in_background, raw, respond, sequence, stays,
                     wait_until)
from support.flow import MIB, Flood

WEBSOCKET = {"Connection": "keep-alive, Upgrade", "Upgrade": "websocket",
             "Sec-WebSocket-Key": "a2V5"}
SWITCHING = ("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
             "Sec-WebSocket-Accept: eWVz\r\n\r\n")


@pytest.fixture(params=["connect", "upgrade"])
def open_tunnel(request, peer):
    """open_tunnel(proxy) gives the two ends of a tunnel, made in each of the two ways."""
    def connect(proxy):
        client = proxy.connect()
        assert client.tunnel(peer.authority).status == 200
        return client, peer.accept()

    def upgrade(proxy):
        client = proxy.start_request("GET", f"http://{peer.authority}/", headers=WEBSOCKET)
        server = peer.accept()
        server.read_head()
        server.send(SWITCHING)
        assert client.response().status == 101
        return client, server

    return {"connect": connect, "upgrade": upgrade}[request.param]


def tunnels(proxy):
    rows = proxy.stats()["routes"]
    return sum(row["tunnels"] for row in rows), sum(row["tunnels_open"] for row in rows)


def test_bytes_cross_both_ways_at_once(proxy, open_tunnel):
    client, server = open_tunnel(proxy)
    up, down = (random.Random(seed).randbytes(2 * MIB) for seed in (1, 2))
    writers = [in_background(client.send, up), in_background(server.send, down)]
    assert server.read_exactly(len(up)) == up
    assert client.read_exactly(len(down)) == down
    assert all(writer.result(PATIENCE) for writer in writers)


def test_tunnel_is_counted_apart_from_the_pool(origin, keepwarm, open_tunnel):
    proxy = keepwarm({"limits": {"max_total": 1}})
    ends = [*open_tunnel(proxy), *open_tunnel(proxy)]
    proxy.wait_for(leased=0, available=0)
    assert (tunnels(proxy), proxy.stats()["clients"]) == ((2, 2), 2)
    assert proxy.get(origin).status == 200
    for end in ends:
        end.close()
    wait_until(lambda: tunnels(proxy) == (2, 0))


@pytest.mark.parametrize("first", [0, 1], ids=["client", "server"])
def test_half_close_crosses_and_the_other_direction_carries_on(proxy, open_tunnel, first):
    ends = open_tunnel(proxy)
    asker, answerer = ends[first], ends[1 - first]
    asker.send("question").half_close()
    assert answerer.read_to_end() == b"question"
    in_background(lambda: answerer.send(bytes(4 * MIB)).close())
    assert asker.read_to_end() == bytes(4 * MIB)


@pytest.mark.parametrize("first", [0, 1], ids=["client", "server"])
@pytest.mark.parametrize("spliced", [0, MIB])
def test_reset_at_one_end_is_a_reset_at_the_other(proxy, open_tunnel, first, spliced):
    ends = open_tunnel(proxy)
    in_background(ends[first].send, bytes(spliced))
    ends[1 - first].read_exactly(spliced)
    with proxy.paused():
        ends[first].send("last words").reset()
    assert ends[1 - first].read_exactly(10) == b"last words"
    with pytest.raises(ConnectionResetError):
        ends[1 - first].read_to_end()
    wait_until(lambda: tunnels(proxy) == (1, 0))


@pytest.mark.parametrize("first", [0, 1], ids=["client", "server"])
def test_reset_after_a_half_close_crosses_too(proxy, open_tunnel, first):
    ends = open_tunnel(proxy)
    ends[first].half_close()
    assert ends[1 - first].read_to_end() == b""
    ends[first].reset()
    wait_until(lambda: tunnels(proxy) == (1, 0))
    with pytest.raises(BrokenPipeError):
        ends[1 - first].send("anyone there?")


def test_slow_reader_holds_back_the_writer(proxy, open_tunnel):
    client, server = open_tunnel(proxy)
    flood = Flood(48 * MIB)
    in_background(flood.pour, server.send)
    assert flood.wait_until_blocked() < flood.size / 2
    client.send("still open")
    assert server.read_exactly(10) == b"still open"
    client.reset()


def test_tunnel_that_lasts_gets_keep_alive_probes(proxy, open_tunnel):
    def timers():
        rows = map(str.split, pathlib.Path("/proc/net/tcp").read_text().splitlines())
        return [row[5][:2] for row in rows if row[1:3] == ends]

    _, server = open_tunnel(proxy)
    ends = [f"0100007F:{end[1]:04X}"
            for end in (server.sock.getpeername(), server.sock.getsockname())]
    wait_until(lambda: timers() == ["02"])


def test_only_silence_in_both_directions_times_a_tunnel_out(keepwarm, open_tunnel):
    proxy = keepwarm({"defaults": {"tunnel_timeout": "1s"},
                      "limits": {"client_idle_timeout": "1s", "client_head_timeout": "1s"}})
    client, server = open_tunnel(proxy)
    assert stays(lambda: server.send(".") and client.read_some() == b".", seconds=1.3)
    for end in client, server:
        with pytest.raises(ConnectionResetError):
            end.read_to_end()


@pytest.mark.parametrize("head", [
    "HTTP/1.0\r\n",
    "HTTP/1.1\r\nHost: elsewhere\r\nProxy-Connection: Keep-Alive\r\n",
    "HTTP/1.1\r\nHost: x\r\nTE: deflate,gzip;q=0.3\r\nConnection: TE, close\r\n",
    "HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n",
])
def test_connect_as_real_clients_write_it(proxy, peer, head):
    client = proxy.connect().send(f"CONNECT {peer.authority} {head}\r\nearly")
    response, server = client.response("CONNECT"), peer.accept()
    assert response.status == 200
    assert response.header("Content-Length") is response.header("Transfer-Encoding") is None
    assert server.read_exactly(5) == b"early"
    server.send("reply")
    assert client.read_exactly(5) == b"reply"


def test_tls_in_a_tunnel_is_the_clients_own(tls_origin, proxy, ca):
    for _ in range(2):
        client = proxy.connect()
        assert client.tunnel(tls_origin.authority).status == 200
        client.start_tls(ca.client_context(), "localhost")
        assert client.get("/", headers={"Host": "localhost"}).text == "ok"
    assert tls_origin.opened == 2


def test_connect_follows_connect_to_and_adds_no_tls(keepwarm, peer):
    proxy = keepwarm({"upstreams": [
        {"match": "api.example.test", "scheme": "https", "connect_to": peer.authority}]})
    client = proxy.connect()
    assert client.tunnel("api.example.test:443").status == 200
    client.send("opaque")
    assert peer.accept().read_exactly(6) == b"opaque"


def test_failed_connect_names_the_cause(keepwarm, free_port, black_hole):
    proxy = keepwarm({"upstreams": [{"match": black_hole.authority, "connect_timeout": "100ms"}]})
    errors = [proxy.connect().tunnel(authority).error
              for authority in (f"127.0.0.1:{free_port()}", "unknown.test:443",
                                black_hole.authority)]
    assert errors == ["connection_refused", "dns_error", "connection_timeout"]


def test_bytes_behind_a_failed_connect_are_never_read_as_a_request(origin, proxy, free_port):
    client = proxy.connect().send(
        f"CONNECT 127.0.0.1:{free_port()} HTTP/1.1\r\nHost: x\r\n\r\n".encode() +
        format_request("DELETE", origin))
    assert client.response("CONNECT").status == 502
    assert client.read_to_end() == b""
    assert origin.opened == 0


def echo_bytes(exchange):
    while data := exchange.connection.read_some():
        exchange.connection.send(data)


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_upgrade_takes_a_warm_connection_out_of_the_pool(make_origin, keepwarm, ca, secure):
    origin = make_origin(tls=secure and ca.server_context())
    origin.script(respond(), sequence(raw(SWITCHING + "hello"), echo_bytes))
    proxy = keepwarm({"defaults": {"tls": {"ca_file": ca.file}, "max_per_route": 1}})
    proxy.get(origin)

    client = proxy.connect()
    response = client.get(origin, headers=WEBSOCKET)
    for message in (origin.requests[1], response):
        assert message.header("Connection").lower() == "upgrade"
        assert message.header("Upgrade") == "websocket"
    assert response.header("Sec-WebSocket-Accept") == "eWVz"
    assert client.send(" again").read_exactly(11) == b"hello again"
    assert proxy.closed(origin) == {"upgraded": 1}
    assert (proxy.get(origin).text, origin.opened) == ("ok", 2)


def test_upgrade_reaches_a_client_that_has_half_closed(origin, proxy):
    gate = Gate()
    origin.script(gate.then(raw(SWITCHING), echo_bytes))
    client = proxy.start_request("GET", origin, headers=WEBSOCKET).send("all I have")
    client.half_close()
    wait_until(client.has_input)  # the start of the status line, which shows that it is still there
    gate.open()
    assert client.response().status == 101
    assert client.read_exactly(10) == b"all I have"


def test_declined_upgrade_is_an_ordinary_exchange(origin, proxy):
    origin.script(respond(426))
    client = proxy.connect().send(format_request("GET", origin, WEBSOCKET) +
                                  format_request("GET", origin.url + "next"))
    assert [client.response().status for _ in range(2)] == [426, 200]
    assert [request.target for request in origin.requests] == ["/", "/next"]
    assert (origin.opened, tunnels(proxy)) == (1, (0, 0))


def test_upgrade_from_an_http_1_0_client_is_ignored(origin, proxy):
    assert proxy.get(origin, headers=WEBSOCKET, version="1.0").status == 200
    assert origin.requests[0].header("Upgrade") is None
