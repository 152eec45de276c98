"""HTTP/2 against nghttpd and nginx."""

import concurrent.futures
import random

import pytest

from support.flow import MIB
from support.servers import Nghttpd
from support.wire import chunk

NOISE = random.Random(1).randbytes(4 * MIB)


@pytest.fixture
def proxy(keepwarm, ca):
    """Its writes share connections."""
    return keepwarm({"defaults": {"http_version": 2, "abandoned_writes": "send",
                                  "tls": {"ca_file": ca.file}}})


def at_once(clients, function, arguments):
    with concurrent.futures.ThreadPoolExecutor(clients) as threads:
        return list(threads.map(function, arguments))


def test_thousand_one_shot_requests_share_one_connection(real_server, proxy, ca):
    server = real_server(Nghttpd, ca=ca)
    words = [f"payment {n}" for n in range(1000)]
    assert at_once(32, lambda word: proxy.post(server, word, version="1.0").text, words) == words
    assert server.connections_used(1000) == 1


def test_nghttpd_with_padding_small_windows_and_trailers(real_server, proxy):
    server = real_server(Nghttpd, "--padding=200", "--window-bits=14", "--no-content-length",
                         "--trailer=x-sum: 1")
    (server.root / "file").write_bytes(NOISE)
    download = proxy.get(server.url + "file")
    assert (download.body, download.trailers) == (NOISE, [("X-Sum", "1")])
    assert proxy.get(server.url + "file", version="1.0").body == NOISE
    assert proxy.post(server, chunk(NOISE) + b"0\r\n\r\n",
                      headers={"Transfer-Encoding": "chunked"}).body == NOISE
    assert server.connections_used(3) == 1


def test_nghttpd_gives_the_go_ahead_for_an_upload(real_server, proxy):
    server = real_server(Nghttpd)
    client = proxy.start_request("PUT", server,
                                 headers={"Expect": "100-continue", "Content-Length": 4})
    assert client.response_head().status == 100
    assert client.send("data").response().text == "data"


def test_nghttpd_stream_limit_is_respected(real_server, proxy):
    server = real_server(Nghttpd, "--max-concurrent-streams=4")
    words = [f"payment {n}" for n in range(200)]
    assert at_once(16, lambda word: proxy.post(server, word).text, words) == words
    assert proxy.route(server)["retries"] == 0


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("limit", [5, 50])
def test_nginx_goaways_under_load_fail_no_post_and_repeat_none(nginx, proxy, tls, limit):
    server = nginx(tls=tls, http2=True, directives=f"keepalive_requests {limit};")
    targets = [f"/?payment={n}" for n in range(600)]
    responses = at_once(32, lambda target: proxy.post(server.route + target), targets)
    assert {response.text for response in responses} == {"ok"}
    assert sorted(request.target for request in server.served(600)) == sorted(targets)
    assert proxy.closed(server)["goaway"] >= 600 // limit - 1
