"""nginx, Apache httpd and gunicorn as origins. Connections are counted from their own logs."""

import gzip
import pathlib
import random
import tempfile

import pytest

from support.flow import MIB
from support.servers import Apache, Gunicorn
from support.wire import chunk

FILE = random.Random(1).randbytes(MIB // 2).hex().encode()


@pytest.fixture
def apache(real_server, cleanup):
    folder = pathlib.Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)

    def start(directives):
        server = real_server(Apache, directives, under=folder)
        (server.root / "file").write_bytes(FILE)
        return server
    return start


def fetch_in_every_way(proxy, server):
    """Six requests for `file`, whose responses are each framed differently."""
    url = server.url + "file"
    whole = proxy.get(url)
    assert whole.body == FILE
    assert proxy.request("HEAD", url).header("Content-Length") == str(len(FILE))
    assert proxy.get(url, headers={"If-None-Match": whole.header("ETag")}).status == 304
    assert proxy.get(url, headers={"Range": "bytes=10-19"}).body == FILE[10:20]
    for version in ("1.1", "1.0"):
        compressed = proxy.get(url, headers={"Accept-Encoding": "gzip"}, version=version)
        assert gzip.decompress(compressed.body) == FILE


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("http2", [False, True], ids=["h1", "h2"])
def test_nginx_serves_everything_on_one_connection(nginx, keepwarm, ca, tls, http2):
    server = nginx(tls=tls, http2=http2, directives="gzip on; gzip_types *;")
    (server.root / "file").write_bytes(FILE)
    proxy = keepwarm({"defaults": {"tls": {"ca_file": ca.file},
                                   "http_version": "2" if http2 else "1.1"}})
    fetch_in_every_way(proxy, server)
    assert server.connections_used(6) == 1


def test_nginx_request_limit_costs_no_post(nginx, proxy):
    server = nginx(directives="keepalive_requests 5;")
    assert [proxy.post(server).text for _ in range(20)] == ["ok"] * 20
    assert server.connections_used(20) == 4


def test_nginx_idle_close_is_noticed(nginx, proxy):
    server = nginx(directives="keepalive_timeout 100ms;")
    proxy.post(server)
    proxy.wait_closed(server, upstream_closed=1)
    assert proxy.post(server).text == "ok"


@pytest.mark.parametrize("protocol", ["1.1", "2"])
def test_nginx_refusal_of_a_large_upload_reaches_the_client(nginx, proxy, protocol):
    server = nginx(http2=protocol == "2", directives="client_max_body_size 1k;")
    assert proxy.post(server, bytes(8 * MIB)).status == 413
    assert proxy.post(server).text == "ok"


def test_apache_serves_everything_on_one_connection(apache, proxy):
    server = apache("SetOutputFilter DEFLATE")
    fetch_in_every_way(proxy, server)
    assert server.connections_used(6) == 1


def test_apache_request_limit_costs_no_post(apache, proxy):
    server = apache("MaxKeepAliveRequests 4")
    assert [proxy.post(server.url + "missing", b"").status for _ in range(20)] == [404] * 20
    assert server.connections_used(20) in (4, 5)


def test_gunicorn_with_threads_keeps_one_connection(real_server, proxy):
    server = real_server(Gunicorn, "--threads=2", "--keep-alive=60")
    assert proxy.post(server, FILE).body == b"echo:" + FILE
    assert proxy.post(server, b"old", version="1.0").text == "echo:old"
    assert proxy.post(server, chunk(FILE) + b"0\r\n\r\n",
                      headers={"Transfer-Encoding": "chunked"}).body == b"echo:" + FILE
    assert server.connections_used(3) == 1


def test_gunicorn_that_closes_every_connection_costs_no_post(real_server, proxy):
    server, client = real_server(Gunicorn), proxy.connect()
    assert [client.post(server, word).text for word in "abc"] == ["echo:a", "echo:b", "echo:c"]
    assert proxy.closed(server) == {"connection_close": 3}
