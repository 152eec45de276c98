"""Names that get no answer are limited, and hold up no other route."""

import socket

from support import format_request, wait_until


def test_names_that_wait_for_dns_take_no_slot_from_other_routes(origin, keepwarm, dns):
    dns.dead = ".dead.test"
    dns.set("new.test", "127.0.0.1")
    proxy = keepwarm({"limits": {"max_total": 4}, "defaults": {"connect_timeout": "5m"}})
    waiting = [proxy.start_request("GET", f"http://{n}.dead.test/") for n in range(20)]
    wait_until(lambda: len({name for name, _ in dns.queries}) == len(waiting))
    assert proxy.get(f"http://new.test:{origin.port}/").status == 200
    assert not any(client.has_input() for client in waiting)


def test_the_oldest_lookups_give_way_to_new_ones(keepwarm, cleanup):
    servers = [cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(8)]
    for server in servers:
        server.bind(("127.0.0.1", 0))
    proxy = keepwarm({
        "dns": {"servers": ["%s:%d" % server.getsockname() for server in servers]},
        "upstreams": [{"match": "*.flood.test", "connect_timeout": "1ms"},
                      {"match": "*", "connect_timeout": "5m"}]})
    oldest = proxy.start_request("GET", "http://oldest.test/")
    clients, each = [proxy.connect() for _ in range(50)], 165
    for number, client in enumerate(clients):
        client.send(b"".join(format_request("GET", f"http://n{number}-{n}.flood.test/")
                             for n in range(each)))
    assert {client.response().status for client in clients for _ in range(each)} == {504}
    assert "too many lookups" in oldest.response().text


def test_slow_answer_is_awaited_though_earlier_ones_were_fast(origin, proxy, dns):
    """Newer c-ares sizes its timeouts by the answers that it has had."""
    for name in ("a.test", "b.test", "c.test", "slow.test"):
        dns.set(name, "127.0.0.1")
        dns.delay = 2 if name == "slow.test" else 0
        assert proxy.get(f"http://{name}:{origin.port}/").status == 200
