"""Parent proxies: Debian's Squid, and scripted ones for the faults."""

import base64
import contextlib
import urllib.parse

import pytest

from support import both_protocols, hang_up, raw, respond, stall, wait_until
from support.interception import LocalCa
from support.ports import Ports
from support.squid import Squid

HOST = "api.example.test"
LOGIN = ("app", "p@ss:w/rd")
USERINFO = f"{LOGIN[0]}:{urllib.parse.quote(LOGIN[1], safe='')}@"
TOKEN = base64.b64encode(":".join(LOGIN).encode()).decode()


@pytest.fixture(scope="module")
def start_squid(ca):
    """start_squid(login, tls=False) gives a Squid, which the tests in this file share."""
    with contextlib.ExitStack() as stack:
        ports, running = stack.enter_context(contextlib.closing(Ports())), {}

        def start(login, tls=False):
            if (login, tls) not in running:
                running[login, tls] = Squid(ports.reserve(), HOST, login, tls and ca.issue())
                stack.callback(running[login, tls].close)
            return running[login, tls]
        yield start


@pytest.fixture(params=[(None, "http"), (LOGIN, "http"), (LOGIN, "https")],
                ids=["open", "password", "tls"])
def squid(request, start_squid):
    login, scheme = request.param
    server = start_squid(login, scheme == "https")
    server.parent = f"{scheme}://{USERINFO if login else ''}{server.authority}"
    return server


@pytest.fixture
def child(keepwarm, ca):
    """child(parent, **settings) starts a daemon that sends everything to that parent."""
    def start(parent, top=None, /, **settings):
        trust = {"parent_ca_file": ca.file} if parent.startswith("https:") else {}
        return keepwarm({"defaults": {"parent": parent, "tls": {"ca_file": ca.file}, **trust},
                         "upstreams": [{"match": HOST, **settings}], **(top or {})})
    return start


def logged(squid, origin, count):
    """Squid's lines about this origin, once there are `count`."""
    def lines():
        return [line for line in squid.read_log() if f"{HOST}:{origin.port}" in line.target]
    wait_until(lambda: len(lines()) >= count)
    return lines()


def assert_credentials_stayed_with_the_parent(proxy, origin):
    assert origin.requests and not any(r.header("Proxy-Authorization") for r in origin.requests)
    shown = proxy.log() + "".join(proxy.admin(page).text for page in (
        "/config", "/stats", "/connections", "/metrics", "/doctor"))
    assert not any(secret in shown for secret in (TOKEN, LOGIN[1], USERINFO))


def test_plain_requests_share_one_connection_to_the_parent(child, squid, origin, dns):
    proxy = child(squid.parent, wire_log=True)
    assert [proxy.post(f"http://{HOST}:{origin.port}/{n}").text for n in range(5)] == ["ok"] * 5
    assert len({line.connection for line in logged(squid, origin, 5)}) == 1
    assert all("squid" in request.header("Via") for request in origin.requests)
    assert_credentials_stayed_with_the_parent(proxy, origin)
    assert not dns.queries


@both_protocols
def test_tls_route_pools_the_whole_tunnel(child, squid, tls_origin, dns):
    proxy = child(squid.parent, scheme="https", wire_log=True)
    assert [proxy.post(f"http://{HOST}:{tls_origin.port}/").text for _ in range(5)] == ["ok"] * 5
    assert [connection.server_name for connection in tls_origin.connections] == [HOST]
    assert {request.target for request in tls_origin.requests} == {"/"}
    assert_credentials_stayed_with_the_parent(proxy, tls_origin)
    proxy.admin("/drain", "POST")
    assert [line.method for line in logged(squid, tls_origin, 1)] == ["CONNECT"]
    assert not dns.queries


def test_clients_own_connect_is_chained(child, squid, tls_origin, ca, dns):
    with child(squid.parent).connect() as client:
        assert client.tunnel(f"{HOST}:{tls_origin.port}").status == 200
        client.start_tls(ca.client_context(), HOST)
        assert client.get("/", headers={"Host": HOST}).text == "ok"
    assert [line.method for line in logged(squid, tls_origin, 1)] == ["CONNECT"]
    assert not dns.queries


def test_intercepted_requests_share_one_tunnel(child, squid, tls_origin, tmp_path):
    local_ca = LocalCa(tmp_path, HOST)
    proxy = child(squid.parent, {"ca": local_ca.section}, intercept=True)
    authority = f"{HOST}:{tls_origin.port}"
    for _ in range(3):
        with proxy.connect() as client:
            assert client.tunnel(authority).status == 200
            client.start_tls(local_ca.client_context(), HOST)
            assert client.get("/", headers={"Host": authority}).text == "ok"
    assert tls_origin.opened == 1


def each_way(proxy, origin):
    """The answers to a plain request, a TLS request and a CONNECT, for an origin's port."""
    authority = f"{HOST}:{origin.port}"
    return [proxy.post(f"http://{authority}/"), proxy.post(f"https://{authority}/"),
            proxy.connect().tunnel(authority)]


@pytest.mark.parametrize("userinfo", ["", "app:wrong@"], ids=["no password", "wrong password"])
def test_407_is_a_502_and_never_a_direct_connection(child, start_squid, origin, userinfo):
    proxy = child(f"http://{userinfo}{start_squid(LOGIN).authority}",
                  {"dns": {"hosts": {HOST: "127.0.0.1"}}})
    for response in each_way(proxy, origin):
        assert response.status == 502
        assert "407" in response.text and "parent" in response.text
        assert "wrong" not in response.text and not response.header("Proxy-Authenticate")
    assert origin.opened == 0


def test_dead_parent_is_a_502_and_never_a_direct_connection(child, origin, free_port):
    proxy = child(f"http://127.0.0.1:{free_port()}", {"dns": {"hosts": {HOST: "127.0.0.1"}}})
    for response in each_way(proxy, origin):
        assert (response.status, response.error) == (502, "connection_refused")
        assert "parent" in response.text
    assert origin.opened == 0


def test_tunnel_that_the_parent_forbids_is_a_502_with_its_status(child, squid):
    response = child(squid.parent).get("https://forbidden.example.test/")
    assert response.status == 502 and "403" in response.text and "parent" in response.text


def test_rule_can_go_direct(child, origin, free_port):
    proxy = child(f"http://127.0.0.1:{free_port()}", parent="off", connect_to=origin.authority)
    assert proxy.get(f"http://{HOST}/").text == "ok"


def test_parent_gets_an_absolute_target_and_only_our_credentials(child, origin):
    proxy = child(f"http://{USERINFO}{origin.authority}")
    proxy.get(f"http://user:pw@{HOST}?q", headers={"Proxy-Authorization": "Basic b3du"})
    [request] = origin.requests
    assert (request.target, request.host) == (f"http://{HOST}/?q", HOST)
    assert request.values("Proxy-Authorization") == [f"Basic {TOKEN}"]


def test_parents_own_name_is_resolved_here(child, origin):
    proxy = child(f"http://parent.example.test:{origin.port}",
                  {"dns": {"hosts": {"parent.example.test": "127.0.0.1"}}})
    assert proxy.get(f"http://{HOST}/").text == "ok"


def test_connect_to_is_what_the_parent_is_asked_to_reach(child, origin):
    origin.default = respond(403)
    child(origin.route, connect_to="[::1]:8443").get(f"https://{HOST}/")
    assert [(r.method, r.target) for r in origin.requests] == [("CONNECT", "[::1]:8443")]


def test_interim_answers_to_connect_are_passed_over(child, origin):
    origin.script(raw("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"))
    assert child(origin.route).connect().tunnel(f"{HOST}:443").status == 200


def test_bytes_that_follow_the_parents_200_reach_the_client(child, origin):
    origin.script(raw(b"HTTP/1.0 200 Connection established\r\n\r\n220 ready\r\n"))
    client = child(origin.route).connect()
    assert client.tunnel(f"{HOST}:25").status == 200
    assert client.read_exactly(11) == b"220 ready\r\n"


@pytest.mark.parametrize("step, status", [
    (hang_up(), 502), (raw(b"SSH-2.0-OpenSSH\r\n\r\n"), 502),
    (raw(b"HTTP/1.1 200 OK\r\n" + b"X: y\r\n" * 1000), 502), (stall(), 504),
], ids=["hangs up", "not HTTP", "endless head", "silent"])
def test_faulty_answer_to_connect_fails_cleanly(child, origin, step, status):
    origin.default = step
    proxy = child(origin.route, {"limits": {"max_header_size": "1KiB"}},
                  connect_timeout="300ms" if status == 504 else "10s")
    for response in (proxy.get(f"https://{HOST}/"), proxy.connect().tunnel(f"{HOST}:443")):
        assert response.status == status and "parent" in response.text


def test_parent_that_hangs_up_on_a_plain_request_is_named(origin, child):
    origin.script(hang_up())
    response = child(origin.route).post(f"http://{HOST}/")
    assert (response.status, response.error) == (502, "connection_terminated")
    assert "parent proxy" in response.text


def test_reload_to_another_parent_retires_connections_to_the_first(keepwarm, make_origin):
    first, second = make_origin(), make_origin()
    proxy = keepwarm({"defaults": {"parent": first.route}})
    assert proxy.get(f"http://{HOST}/").status == 200
    assert proxy.reload({"defaults": {"parent": second.route}}).status == 200
    assert proxy.get(f"http://{HOST}/").status == 200
    assert (len(first.requests), len(second.requests)) == (1, 1)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_407_without_basic_names_the_schemes(keepwarm, origin, scheme):
    origin.default = lambda exchange: exchange.connection.send(
        "HTTP/1.1 407 Who\r\nProxy-Authenticate: NTLM\r\nProxy-Authenticate: Negotiate, "
        'Digest realm="a", qop="auth"\r\nContent-Length: 0\r\n\r\n')
    proxy = keepwarm({"defaults": {"parent": f"http://app:right@{origin.authority}"}})
    text = proxy.get(f"{scheme}://{HOST}/").text
    assert "NTLM, Negotiate, Digest;" in text and "password" not in text
