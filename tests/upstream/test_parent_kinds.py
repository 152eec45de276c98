"""What is particular to https:// and socks5:// parents. test_parents.py has what they share."""

import contextlib
import random
import ssl

import pytest

from support import both_protocols, echo, hang_up, in_background, respond, run_cli
from support.certs import Authority
from support.interception import call, intercepting, shared_ca, trusting
from support.ports import Ports
from support.real_server import RealServer
from support.squid import Squid

HOST = "localhost"
PASSWORD = "p@ss:w/rd"


class Microsocks(RealServer):
    def __init__(self, folder, port):
        super().__init__(folder, port)
        self.start("microsocks", "-i", "127.0.0.1", "-p", str(port), "-u", "app", "-P", PASSWORD)


@pytest.fixture(scope="module")
def servers(ca, tmp_path_factory):
    with contextlib.closing(Ports()) as ports, contextlib.ExitStack() as stack:
        def keep(server):
            return stack.enter_context(contextlib.closing(server)).authority
        yield {"https": keep(Squid(ports.reserve(), HOST, ("app", PASSWORD), ca.issue())),
               "socks5": keep(Microsocks(tmp_path_factory.mktemp("socks"), ports.reserve()))}


@pytest.fixture(params=["https", "socks5"])
def config(request, servers, ca):
    def make(password=PASSWORD, **settings):
        trust = {"parent_ca_file": ca.file} if request.param == "https" else {}
        return {"defaults": {"parent": f"{request.param}://app:{password}@{servers[request.param]}",
                             "tls": {"ca_file": ca.file}, **trust, **settings}}
    return make


def test_plain_requests_are_pooled_and_the_password_is_shown_nowhere(keepwarm, config, origin, dns):
    proxy = keepwarm(config(wire_log=True))
    assert [proxy.post(f"http://{HOST}:{origin.port}/").text for _ in range(3)] == ["ok"] * 3
    assert proxy.total()["opened"] == 1 and not dns.queries
    assert not any(request.header("Proxy-Authorization") for request in origin.requests)
    shown = proxy.admin("/config").text + run_cli("check", "-c", proxy.config_file).stdout
    assert "://***@" in shown and PASSWORD not in shown + proxy.log()


@both_protocols
@pytest.mark.parametrize("threads", [0, 2])
def test_large_bodies_pass_both_ways_at_once(keepwarm, config, tls_origin, threads):
    tls_origin.default = echo()
    proxy = keepwarm({**config(), "limits": {"tls_threads": threads}})
    bodies = [random.Random(size).randbytes(size) for size in (1, 16384, 16385, 99_999, 1_500_000)]
    calls = [in_background(proxy.post, f"https://{HOST}:{tls_origin.port}/", body)
             for body in bodies * 2]
    assert [each.result().body == body for each, body in zip(calls, bodies * 2)] == [True] * 10


@both_protocols
def test_a_plain_route_keeps_its_http_version(keepwarm, config, origin, protocol):
    proxy = keepwarm(config())
    assert proxy.get(f"http://{HOST}:{origin.port}/").text == "ok"
    assert proxy.admin_json("/connections")["connections"][0]["protocol"] == f"HTTP/{protocol}"


def test_an_upstreams_close_is_noticed_and_no_write_is_sent_twice(keepwarm, config, tls_origin):
    proxy, url = keepwarm(config()), f"https://{HOST}:{tls_origin.port}/"
    tls_origin.script(respond(), hang_up())
    assert [proxy.post(url).status for _ in range(3)] == [200, 502, 200]
    proxy.settle()
    tls_origin.hang_up_all()
    proxy.wait_for(available=0)
    assert len(tls_origin.requests) == 3


def test_a_tunnel_carries_the_apps_own_tls(keepwarm, config, tls_origin, ca):
    tls_origin.default, body = echo(), random.Random(1).randbytes(1_000_000)
    with keepwarm(config()).connect() as client:
        assert client.tunnel(f"{HOST}:{tls_origin.port}").status == 200
        client.start_tls(ca.client_context(), HOST)
        assert client.post("/", body, headers={"Host": HOST}).body == body


def test_intercepted_requests_share_one_connection(keepwarm, config, tls_origin):
    rule = intercepting(tls_origin, connect_to=f"{HOST}:{tls_origin.port}")
    proxy = keepwarm({**config(), **rule})
    assert [call(proxy, trusting(shared_ca())) for _ in range(3)] == ["pooled"] * 3
    assert tls_origin.opened == 1


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_probe_goes_through_the_parent(keepwarm, config, origin, tls_origin, scheme):
    proxy, port = keepwarm(config()), (origin if scheme == "http" else tls_origin).port
    probe = ["probe", "--max-wait", 0, "-c", proxy.config_file, f"{scheme}://{HOST}:{port}/"]
    said = run_cli(*probe, check=True).stdout
    assert "through the parent at" in said and "200 to HEAD" in said and "yes" in said
    proxy.configure(config("wrong"))
    refused = run_cli(*probe)
    assert refused.returncode == 1 and "check its user and password" in refused.stderr


def test_a_wrong_password_is_a_502_and_never_a_direct_connection(keepwarm, config, origin):
    proxy, authority = keepwarm(config("wrong")), f"{HOST}:{origin.port}"
    for response in (proxy.get(f"http://{authority}/"), proxy.get(f"https://{authority}/"),
                     proxy.connect().tunnel(authority)):
        assert response.status == 502 and "check its user and password" in response.text
        assert "wrong" not in response.text
    assert origin.opened == 0


def test_only_parent_ca_file_vouches_for_the_parent(keepwarm, tls_origin, ca, tmp_path):
    def config(parent_ca):
        return {"defaults": {"parent": f"https://app:secret@{tls_origin.authority}",
                             "parent_ca_file": parent_ca.file,
                             "tls": {"ca_file": ca.file, "verify": False}}}

    proxy = keepwarm(config(ca))
    assert proxy.get("http://api.example.test/").status == 200
    assert proxy.reload(config(Authority(tmp_path / "other"))).status == 200
    response = proxy.get("http://api.example.test/")
    assert response.status == 502 and "parent_ca_file" in response.text
    assert len(tls_origin.requests) == 1


def test_a_parent_with_another_name_gets_no_password(keepwarm, make_origin, ca):
    parent = make_origin(tls=ca.server_context("other.example.test"))
    proxy = keepwarm({"defaults": {"parent": f"https://app:secret@{parent.authority}",
                                   "parent_ca_file": ca.file}})
    assert "mismatch" in proxy.connect().tunnel("api.example.test:443").text
    assert parent.requests == []


def test_the_upstreams_client_certificate_is_not_shown_to_the_parent(keepwarm, make_origin, ca):
    context = ca.server_context(require_client_cert=True)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    parent, (cert, key) = make_origin(tls=context), ca.issue("client.example.test")
    proxy = keepwarm({"defaults": {"parent": f"https://{parent.authority}", "users": "any",
                                   "parent_ca_file": ca.file,
                                   "tls": {"cert_file": cert, "key_file": key}}})
    assert "handshake with the parent proxy" in proxy.get("https://api.example.test/").text


@pytest.mark.parametrize("host, asked", [
    ("api.example.test", b"\x03\x10api.example.test"), ("192.0.2.1", b"\x01\xc0\x00\x02\x01"),
    ("[2001:db8::1]", b"\x04\x20\x01\x0d\xb8" + bytes(11) + b"\x01")
], ids=["name", "IPv4", "IPv6"])
def test_socks_addresses_and_the_bytes_behind_the_reply(keepwarm, peer, host, asked):
    client = keepwarm({"defaults": {"parent": f"socks5://{peer.authority}"}}).connect()
    client.send_request("CONNECT", f"{host}:25", {"Host": f"{host}:25"})
    server = peer.accept()
    assert server.read_exactly(3) == b"\x05\x01\x00"
    server.send(b"\x05\x00")
    assert server.read_exactly(len(asked) + 5) == b"\x05\x01\x00" + asked + b"\x00\x19"
    server.send(b"\x05\x00\x00" + asked + b"\x00\x01220 ready")
    assert (client.response("CONNECT").status, client.read_exactly(9)) == (200, b"220 ready")


def test_each_fault_of_a_socks_parent_is_named(keepwarm, peer):
    proxy = keepwarm({"defaults": {"parent": f"socks5://{peer.authority}",
                                   "connect_timeout": "1s"}})
    for answer, status, cause in [
            (b"HTTP/1.1 400 Bad", 502, "does not speak SOCKS 5"), (b"\x05\xff", 502, "a login"),
            (b"\x05\x02", 502, "a login"), (b"\x05\x00\x05\x02", 502, "do not allow"),
            (b"\x05\x00\x05\x05", 502, "refused by the upstream"),
            (b"\x05\x00\x05\xee", 502, "no reason"),
            (b"\x05\x00\x05\x00\x00\x09\x00", 502, "does not speak"), (None, 502, "hung up"),
            (b"\x05", 504, "too long")]:
        client = proxy.start_request("POST", "http://api.example.test/", body=b"")
        server = peer.accept()
        server.send(answer) if answer else server.close()
        response = client.response()
        assert response.status == status and cause in response.text and "parent" in response.text


def test_a_network_covers_its_addresses_however_they_are_written(keepwarm, make_origin, origin):
    parent = make_origin()
    proxy = keepwarm({"defaults": {"parent": parent.route},
                      "dns": {"hosts": {"inside.example.test": "127.0.0.1"}},
                      "upstreams": [{"match": ["127.0.0.128/25", "fd00::/8"], "deny": True},
                                    {"match": "127.0.0.0/8", "parent": "off"}]})
    for host in "127.0.0.1", "127.1", "0x7f000001", "[::ffff:127.0.0.1]":
        assert proxy.get(f"http://{host}:{origin.port}/").status == 200
    for host in "127.0.0.128", "127.0.0.255", "[fd12::1]", "[::ffff:7f00:80]":
        assert proxy.get(f"http://{host}:{origin.port}/").status == 403
    for host in "inside.example.test", "128.0.0.1", "[fe00::1]":
        assert proxy.get(f"http://{host}:{origin.port}/").status == 200
    assert (len(origin.requests), len(parent.requests)) == (4, 3)


@pytest.mark.parametrize("main, included, refused", [
    ("10.0.0.0/8", "10.1.2.3:80", True), ("10.0.0.0/8", "10.1.0.0/16", True),
    ("10.1.2.3:80", "10.0.0.0/8", True), ("*:25", "10.0.0.0/8", True),
    ("10.0.0.0/8", "*:25", True), ("10.0.0.0/8", "11.0.0.0/8", False)])
def test_a_drop_in_cannot_open_a_denied_network(tmp_path, main, included, refused):
    (tmp_path / "app.yaml").write_text(f"upstreams: [match: '{included}']")
    (tmp_path / "main.yaml").write_text(
        f"include: app.yaml\nupstreams: [{{match: '{main}', deny: true}}]")
    assert ("would take" in run_cli("check", "-c", tmp_path / "main.yaml").stderr) == refused
