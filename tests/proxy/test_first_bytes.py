"""Where a rule has a say in what a connection carries, its first bytes decide how it is served."""

import socket
import subprocess
import time

import pytest

from support import format_request, stays, wait_until
from support.daemon import environment
from support.interception import LocalCa

HOST = "api.example.test"
each_rule = pytest.mark.parametrize("rule", [{"scheme": "https"}, {"intercept": True}],
                                    ids=["scheme", "intercept"])


@pytest.fixture(scope="module")
def local_ca(tmp_path_factory):
    return LocalCa(tmp_path_factory.mktemp("local_ca"), HOST)


@pytest.fixture
def start(keepwarm, ca, local_ca):
    """start(upstream, **settings) gives a daemon whose one rule leads HOST there."""
    return lambda upstream, **settings: keepwarm({"ca": local_ca.section, "upstreams": [
        {"match": HOST, "connect_to": getattr(upstream, "authority", upstream),
         "tls": {"ca_file": ca.file}, **settings}]})


def enter(proxy, port):
    client = proxy.connect()
    assert client.tunnel(f"{HOST}:{port}").status == 200
    return client


def curl_through_connect(proxy, url):
    return subprocess.run(["curl", "-sp", "-H", "Authorization: x", "-x", proxy.url, url],
                          env=environment(), capture_output=True, text=True).stdout


def test_plain_http_in_a_connect_is_pooled_over_tls(start, tls_origin):
    proxy = start(tls_origin, scheme="https")
    assert [curl_through_connect(proxy, f"http://{HOST}/") for _ in range(3)] == ["ok"] * 3
    assert {(each.host, each.header("Authorization")) for each in tls_origin.requests} == {
        (HOST, "x")}
    assert [(row["route"], row["reused"], row["tunnels"]) for row in proxy.stats()["routes"]] == [
        (f"https://{HOST}:443", 2, 0)]


@pytest.mark.parametrize("port", [80, 8080])
def test_plain_http_under_intercept_is_served_as_it_came(start, origin, port):
    proxy = start(origin, intercept=True)
    assert curl_through_connect(proxy, f"http://{HOST}:{port}/") == "ok"
    assert proxy.route(f"http://{HOST}:{port}")["requests"] == 1


@pytest.mark.parametrize("port", [80, 8443])
def test_tls_is_ended_on_any_port(start, tls_origin, local_ca, port):
    proxy = start(tls_origin, intercept=True)
    client = enter(proxy, port).start_tls(local_ca.client_context(), HOST)
    assert client.get("/", headers={"Host": f"{HOST}:{port}"}).text == "ok"
    assert proxy.route(f"https://{HOST}:{port}")["requests"] == 1


@pytest.mark.parametrize("port", [443, 8443])
def test_tls_under_scheme_https_stays_the_apps_own(start, tls_origin, ca, port):
    proxy = start(tls_origin, scheme="https")
    client = enter(proxy, port).start_tls(ca.client_context(), HOST)
    assert client.get("/", headers={"Host": HOST}).text == "ok"
    assert (proxy.total()["tunnels"], tls_origin.opened) == (1, 1)


@pytest.mark.parametrize("port", [80, 443])
@pytest.mark.parametrize("request_line", ["GET /", "\r\nPATCH /", f"POST http://{HOST}:{{}}/"])
def test_request_that_dribbles_in_is_still_recognised(start, tls_origin, port, request_line):
    client = enter(start(tls_origin, scheme="https"), port)
    for byte in f"{request_line.format(port)} HTTP/1.1\r\nHost: {HOST}\r\n\r\n":
        client.send(byte)
        time.sleep(0.001)
    assert client.response().text == "ok"


def test_silence_does_not_decide(start, tls_origin):
    proxy = start(tls_origin, scheme="https")
    client = enter(proxy, 8080)
    wait_until(lambda: tls_origin.opened == 1)  # in case it would speak first
    assert client.get("/", headers={"Host": f"{HOST}:8080"}).text == "ok"
    assert proxy.total()["tunnels"] == 0


def test_nor_does_an_upstream_that_hangs_up_on_the_silence(start, tls_origin):
    client = enter(start(tls_origin, scheme="https"), 8080)
    wait_until(lambda: tls_origin.opened == 1)
    tls_origin.hang_up_all()
    assert stays(lambda: not client.has_input())
    assert client.get("/", headers={"Host": f"{HOST}:8080"}).text == "ok"


@each_rule
def test_server_may_speak_first(start, peer, rule):
    proxy = start(peer, **rule)
    client, server = enter(proxy, 25), peer.accept()
    server.send("220 ready\r\n")
    assert client.read_exactly(11) == b"220 ready\r\n"
    client.send("EHLO app\r\n").half_close()
    assert server.read_to_end() == b"EHLO app\r\n"
    server.send("bye").close()
    assert client.read_to_end() == b"bye"
    assert proxy.total()["tunnels"] == 1


def test_request_after_a_greeting_still_never_leaves_in_the_clear(start, peer):
    client, server = enter(start(peer, scheme="https"), 8080), peer.accept()
    server.send("hello")
    assert client.read_exactly(5) == b"hello"
    client.send_request("GET", "/", {"Host": HOST, "Authorization": "x"})
    assert server.read_to_end() == b""
    assert peer.accept().read_exactly(2) == b"\x16\x03"


@each_rule
@pytest.mark.parametrize("opening", [b"PING", b"SSH-2.0-app\r\n", b"\0\0\0\x08\x04\xd2\x16/",
                                     b"GET key\r\n", b"*1\r\n$4\r\nPING\r\n"])
def test_other_protocols_are_tunnelled(start, peer, rule, opening):
    enter(start(peer, **rule), 6379).send(opening)
    assert peer.accept().read_exactly(len(opening)) == opening


@pytest.mark.parametrize("opening", [
    "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET /orders/7\n HTTP/1.1\r\nAuthorization: x\r\n\r\n"])
def test_http_that_cannot_be_served_is_refused_where_the_rule_asks_for_tls(start, origin, opening):
    client = enter(start(origin, scheme="https"), 80).send(opening)
    assert client.response().error == "http_request_error"
    assert origin.opened == 0


def test_failed_dial_is_an_answer_where_it_can_be_and_else_a_reset(start, free_port):
    proxy = start(f"127.0.0.1:{free_port()}", scheme="https")
    assert proxy.connect().tunnel(f"{HOST}:443").error == "connection_refused"
    with pytest.raises(ConnectionResetError):
        enter(proxy, 6379).send("PING\r\n").read_to_end()
    assert proxy.total()["errors"]["connection_refused"] == 2


# A rule's own port


def test_own_port_with_intercept_takes_tls_and_plain_http(start, tls_origin, local_ca, free_port):
    port = free_port()
    proxy = start(tls_origin, intercept=True, listen=port)
    secure = proxy.connect(port).start_tls(local_ca.client_context(), HOST)
    for client in secure, proxy.connect(port):
        assert client.get("/", headers={"Host": HOST}).text == "ok"
    assert tls_origin.opened == 1


def test_own_port_takes_urls_only_for_itself_or_its_upstream(start, tls_origin, free_port):
    port = free_port()
    proxy = start(tls_origin, scheme="https", listen=port)
    served = [f"http://127.0.0.1:{port}/", f"http://localhost:{port}/", f"http://{HOST}/",
              f"https://{HOST}/"]
    refused = [f"http://{HOST}:8080/", f"https://{HOST}:80/", f"http://other.test:{port}/",
               f"http://127.0.0.2:{port}/", "http://localhost/"]
    assert {url: proxy.connect(port).get(url).status for url in served + refused} == {
        **dict.fromkeys(served, 200), **dict.fromkeys(refused, 403)}
    assert len(tls_origin.requests) == len(served)


def test_own_port_never_sends_an_https_url_in_the_clear(keepwarm, peer, free_port):
    port = free_port()
    proxy = keepwarm({"upstreams": [{"match": peer.authority, "listen": port}]})
    assert proxy.connect(port).get(f"https://localhost:{port}/").status == 403
    proxy.connect(port).send(format_request("GET", f"https://{peer.authority}/"))
    server = peer.accept()
    assert server.read_exactly(2) == b"\x16\x03"
    server.sock.shutdown(socket.SHUT_RDWR)
