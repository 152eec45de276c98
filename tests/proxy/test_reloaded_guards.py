"""A reload reaches the clients that are already connected."""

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
