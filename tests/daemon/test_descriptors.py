"""Running out of file descriptors."""

import contextlib
import os
import resource

from support import Gate, respond, stays, wait_until


def holds_steady(measure):
    first = measure()
    return stays(lambda: measure() == first, seconds=0.1)


@contextlib.contextmanager
def no_spare_descriptors(proxy):
    """Lowers the daemon's limit to its lowest free descriptor, so that it can open no other."""
    pid = proxy.process.pid
    wait_until(lambda: holds_steady(proxy.descriptors))
    used = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE,
                     (min(set(range(len(used) + 1)) - used), before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def fill_pool(proxy, origin, count):
    """Leaves `count` idle connections, and returns the clients, which stay connected."""
    gate = Gate()
    origin.script(*[gate.then(respond())] * count)
    clients = [proxy.start_request("GET", origin) for _ in range(count)]
    gate.wait_for(count)
    gate.open()
    assert [client.response().status for client in clients] == [200] * count
    return clients


def test_idle_connections_make_way_for_a_new_client(origin, proxy):
    fill_pool(proxy, origin, 6)
    with no_spare_descriptors(proxy):
        assert proxy.connect().get(origin).status == 200
    assert set(proxy.closed(origin)) == {"evicted"}


def test_idle_connections_make_way_for_a_dial_and_a_tunnel(make_origin, proxy):
    warm, cold = make_origin(), make_origin()
    first, second, *_ = fill_pool(proxy, warm, 6)
    with no_spare_descriptors(proxy):
        assert first.post(cold).status == 200
        assert second.tunnel(cold.authority).status == 200
    assert set(proxy.closed(warm)) == {"evicted"}


def test_idle_connections_make_way_for_a_dns_query(origin, proxy, dns):
    dns.set("cold.test", "127.0.0.1")
    client, *_ = fill_pool(proxy, origin, 6)
    with no_spare_descriptors(proxy):
        assert client.get(f"http://cold.test:{origin.port}/").status == 200


def test_accepting_pauses_without_spinning_and_recovers(origin, proxy):
    with no_spare_descriptors(proxy):
        clients = [proxy.start_request("GET", origin) for _ in range(5)]
        operator = proxy.connect(proxy.admin_port).send("GET /healthz HTTP/1.0\r\n\r\n")
        cpu = proxy.cpu_seconds()
        assert stays(lambda: proxy.cpu_seconds() - cpu < 0.2, seconds=0.8)
    assert [client.response().status for client in [*clients, operator]] == [200] * 6
    assert 0 < proxy.log().lower().count("descriptor") < 20


def test_request_that_cannot_dial_is_told_why(origin, proxy, free_port):
    client = proxy.connect()
    assert client.get(f"http://127.0.0.1:{free_port()}/").status == 502
    with no_spare_descriptors(proxy):
        response = client.get(origin)
    assert response.status in (502, 503)
    assert "descriptor" in response.text or "open files" in response.text
    assert proxy.get(origin).status == 200


def test_crowd_beyond_a_low_hard_limit_is_served_in_the_end(origin, keepwarm):
    proxy = keepwarm(prefix=["prlimit", "--nofile=128"])
    clients = [proxy.start_request("GET", origin, version="1.0") for _ in range(200)]
    statuses = []
    for client in clients:
        with client:
            statuses.append(client.response().status)
    assert statuses == [200] * 200


def test_warming_waits_for_a_descriptor_without_spinning(origin, keepwarm):
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "min_idle": 1}]})
    proxy.wait_for(available=1)
    with no_spare_descriptors(proxy):
        client = proxy.connect().send("GET ")  # takes the warm connection's descriptor
        cpu = proxy.cpu_seconds()
        assert stays(lambda: proxy.cpu_seconds() - cpu < 0.2, seconds=0.8)
    assert client.send(f"{origin.url} HTTP/1.0\r\n\r\n").response().status == 200


def test_sockets_of_one_shot_clients_are_given_back(origin, proxy):
    proxy.get(origin)
    before = proxy.descriptors()
    clients = [proxy.start_request("GET", origin, version="1.0") for _ in range(150)]
    assert [client.response().status for client in clients] == [200] * 150
    proxy.admin("/drain", "POST")
    wait_until(lambda: proxy.descriptors() < before)  # though no client has closed its end
