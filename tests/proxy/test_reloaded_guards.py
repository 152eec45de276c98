"""A reload reaches the clients that are already connected."""

import ssl

import pytest

from support.interception import LocalCa

HOST = "api.example.test"


def open_tunnel(client, peer, authority=None):
    assert client.tunnel(authority or peer.authority).status == 200
    return client, peer.accept()


def assert_reset(*ends):
    for end in ends:
        with pytest.raises(ConnectionResetError):
            end.read_to_end()


def test_client_that_is_no_longer_allowed_is_refused_at_its_next_request(origin, keepwarm):
    proxy = keepwarm({"allow": ["127.0.0.0/8"]})
    removed, kept = proxy.connect(source="127.0.0.4"), proxy.connect()
    assert removed.get(origin).status == kept.get(origin).status == 200
    assert proxy.reload({"allow": ["127.0.0.1"]}).status == 200
    assert (removed.get(origin).status, kept.get(origin).status) == (403, 200)
    assert removed.read_to_end() == b""
    assert len(origin.requests) == 3


@pytest.mark.parametrize("change", [{"allow": ["127.0.0.1"]}, {"defaults": {"deny": True}}])
def test_tunnel_that_would_now_be_refused_is_reset(keepwarm, peer, change):
    proxy = keepwarm({"allow": ["127.0.0.0/8"]})
    ends = open_tunnel(proxy.connect(source="127.0.0.4"), peer)
    assert proxy.reload({"allow": ["127.0.0.0/24"]}).status == 200
    ends[0].send("still open")
    assert ends[1].read_exactly(10) == b"still open"
    assert proxy.reload({"allow": ["127.0.0.0/8"], **change}).status == 200
    assert_reset(*ends)


@pytest.mark.parametrize("change", [{"connect_ports": [1]}, {"upstreams": []}])
def test_so_is_one_that_another_host_may_no_longer_have(two_hosts, keepwarm, peer, free_port, dns,
                                                        change):
    dns.set(HOST, "127.0.0.1")
    port, peer_port = free_port(), int(peer.authority.split(":")[1])
    config = {"listen": f"0.0.0.0:{port}", "allow": [two_hosts.OTHER],
              "connect_ports": [peer_port], "upstreams": [{"match": HOST}]}
    proxy = keepwarm(config)
    with two_hosts.on_other_host():
        client = proxy.connect((two_hosts.THIS, port))
    ends = open_tunnel(client, peer, f"{HOST}:{peer_port}")
    assert proxy.reload({**config, **change}).status == 200
    assert_reset(*ends)


def test_reload_that_changes_nothing_leaves_another_hosts_tunnels(two_hosts, keepwarm, peer,
                                                                  free_port, tmp_path, ca):
    port, own_port, local_ca = free_port(), free_port(), LocalCa(tmp_path / "ca", HOST)
    config = {"listen": f"0.0.0.0:{port}", "allow": [two_hosts.OTHER, "127.0.0.1"],
              "ca": local_ca.section, "defaults": {"scheme": "https"}, "upstreams": [
                  {"match": f"{HOST}:8443", "listen": f"0.0.0.0:{own_port}", "intercept": True,
                   "connect_to": peer.authority},
                  {"match": HOST, "connect_to": peer.authority}]}
    proxy = keepwarm(config)
    with two_hosts.on_other_host():
        by_connect, by_own_port = (proxy.connect((two_hosts.THIS, to)) for to in (port, own_port))
    tunnels = [open_tunnel(by_connect, peer, f"{HOST}:443")]
    by_connect.send("\0")

    context, hello = ca.client_context(), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2"])
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname=HOST).do_handshake()
    tunnels.append((by_own_port.send(hello.read()), peer.accept()))
    assert all(server.read_some() for _, server in tunnels)

    # This shares the first tunnel's route, and asks for a port that CONNECT may not reach.
    proxy.connect(port).send_request("GET", f"http://{HOST}/")
    peer.accept().close()
    assert proxy.reload(config).status == 200
    assert [client.read_some() for client, server in tunnels if server.send("on")] == [b"on"] * 2
    for client, _ in tunnels:
        client.reset()


@pytest.mark.parametrize("opening, stays_open", [
    (b"", False), (b"GET / HTTP/1.1\r\n\r\n", False), (b"PO", False),
    (b"\x16\x03\x01", True), (b"SSH-2.0-app\r\n", True)])
def test_new_scheme_https_ends_the_tunnels_that_could_carry_plain_http(keepwarm, peer, opening,
                                                                       stays_open):
    proxy = keepwarm()
    client, server = open_tunnel(proxy.connect(), peer)
    client.send(opening)
    assert server.read_exactly(len(opening)) == opening
    assert proxy.reload({"defaults": {"scheme": "https"}}).status == 200
    if stays_open:
        client.send("more")
        assert server.read_exactly(4) == b"more"
    else:
        assert_reset(client, server)


def test_shorter_timeouts_reach_idle_clients_and_tunnels(origin, proxy, peer):
    idle, ends = proxy.connect(), open_tunnel(proxy.connect(), peer)
    assert idle.get(origin).status == 200
    assert proxy.reload({"limits": {"client_idle_timeout": "100ms"},
                         "defaults": {"tunnel_timeout": "100ms"}}).status == 200
    assert idle.read_to_end() == b""
    assert_reset(*ends)


def test_intercepted_connection_ends_once_its_rule_stops_intercepting(keepwarm, tls_origin, ca,
                                                                      tmp_path):
    local_ca = LocalCa(tmp_path / "ca", HOST)
    rule = {"match": HOST, "connect_to": tls_origin.authority, "tls": {"ca_file": ca.file}}
    proxy = keepwarm({"ca": local_ca.section, "upstreams": [{**rule, "intercept": True}]})
    client = proxy.connect()
    assert client.tunnel(f"{HOST}:443").status == 200
    client.start_tls(local_ca.client_context(), HOST)
    assert proxy.reload({"upstreams": [rule]}).status == 200
    response = client.get("/", headers={"Host": HOST})
    assert (response.status, response.header("Connection")) == (200, "close")
