"""Large bodies move in batches, through pipes and as runs of chunks. An app must not notice."""

import json
import random

import pytest

from support import Gate, echo, in_background, raw, respond, wait_until
from support.flow import MIB
from support.wire import chunk

NOISE = random.Random(2).randbytes(6 * MIB)
CHUNKED_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
# After each fast part comes less than a batch, and then nothing until that has arrived.
PARTS = [MIB, 1, 20_000, 20_000, 1, 300_000, 7, MIB]

plain_and_tls = pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])


@pytest.fixture
def upstream(make_origin, ca, secure):
    return make_origin(tls=secure and ca.server_context())


@pytest.fixture
def client(keepwarm, ca):
    return keepwarm({"defaults": {"tls": {"ca_file": ca.file}}}).connect()


def parts():
    return [NOISE[sum(PARTS[:index]):][:size] for index, size in enumerate(PARTS)]


@plain_and_tls
def test_download_that_slows_down_is_not_held_back(upstream, client):
    gates = [Gate() for _ in PARTS]

    def in_parts(exchange):
        exchange.send_head(200, {"Content-Length": sum(PARTS)})
        for part, gate in zip(parts(), gates):
            gate.hold(exchange)
            exchange.send_body(part)
        exchange.end()

    upstream.script(in_parts)
    client.send_request("GET", upstream).response_head()
    for part, gate in zip(parts(), gates):
        gate.open()
        assert client.read_exactly(len(part)) == part
    assert client.get(upstream).text == "ok" and upstream.opened == 1


@plain_and_tls
def test_upload_that_slows_down_is_not_held_back(upstream, client):
    received = bytearray()

    def collect(exchange):
        for piece in exchange.body_pieces():
            received.extend(piece)
        respond()(exchange)

    upstream.script(collect)
    client.send_request("POST", upstream, {"Content-Length": sum(PARTS)})
    for index, part in enumerate(parts(), 1):
        client.send(part)
        wait_until(lambda: len(received) == sum(PARTS[:index]))
    assert client.response().status == 200 and received == NOISE[:sum(PARTS)]
    assert client.get(upstream).text == "ok" and upstream.opened == 1


@plain_and_tls
def test_uploads_that_block_stay_whole_and_apart(upstream, keepwarm, ca, tmp_path):
    gate, log = Gate(), tmp_path / "access.log"
    upstream.default = lambda exchange: (gate.hold(exchange), echo()(exchange))
    proxy = keepwarm({"defaults": {"tls": {"ca_file": ca.file}}, "log": {"access": log}})
    bodies = [NOISE[start:] for start in range(3)]
    posts = [in_background(lambda body=body: proxy.post(upstream, body)) for body in bodies]
    wait_until(lambda: len(gate.arrivals) == 3)
    gate.open()
    assert [post.result().body for post in posts] == bodies
    wait_until(lambda: log.read_text().count("\n") == 3)
    sizes = {json.loads(line)["bytes_in"] for line in log.read_text().splitlines()}
    assert sizes == set(map(len, bodies))


def test_request_behind_a_large_upload_is_not_part_of_it(origin, proxy):
    origin.default = echo()
    client = proxy.connect()
    client.send_request("POST", origin, body=NOISE).send_request("POST", origin, body=b"next")
    assert [client.response().body for _ in range(2)] == [NOISE, b"next"]


def test_large_upload_that_is_cut_off_leaves_nothing_for_the_next(origin, proxy):
    origin.script(lambda exchange: (exchange.connection.read_exactly(MIB), exchange.reset()))
    origin.default = echo()
    assert proxy.post(origin, bytes(len(NOISE))).status == 502
    assert proxy.post(origin, NOISE).body == NOISE


def test_small_chunks_keep_their_boundaries_and_are_counted_without_them(origin, keepwarm,
                                                                         tmp_path):
    chance, log = random.Random(3), tmp_path / "access.log"
    pieces = [chance.randbytes(chance.randint(1, 300)) for _ in range(50)]
    body = b"".join(map(chunk, pieces)) + b"0\r\n\r\n"
    origin.default = raw(CHUNKED_HEAD + body)
    proxy = keepwarm({"log": {"access": log}})
    client = proxy.connect()
    client.send_request("GET", origin).response_head()
    assert client.read_exactly(len(body)) == body
    assert proxy.get(origin, version="1.0").body == b"".join(pieces)
    wait_until(lambda: log.read_text().count("\n") == 2)
    sizes = {json.loads(line)["bytes_out"] for line in log.read_text().splitlines()}
    assert sizes == {len(b"".join(pieces))}


@pytest.mark.parametrize("odd", [b"1;a=b\r\nx\r\n", b"01\r\nx\r\n", b"1\nx\n", b"1 \r\nx\r\n"])
def test_odd_chunk_among_simple_ones_is_written_anew(origin, proxy, odd):
    simple = chunk(b"x")
    origin.script(raw(CHUNKED_HEAD + simple * 3 + odd + simple * 3 + b"0\r\n\r\n"))
    client = proxy.connect()
    client.send_request("GET", origin).response_head()
    assert client.read_until(b"0\r\n\r\n") == simple * 7 + b"0\r\n\r\n"


def test_faulty_chunk_behind_simple_ones_is_no_success(origin, proxy):
    origin.script(raw(CHUNKED_HEAD + chunk(b"x") * 3 + b"1\r\nxy\r\n0\r\n\r\n"))
    assert proxy.get(origin).error == "http_protocol_error"
