"""Who gets which connection, and who waits."""

import concurrent.futures

import pytest

from support import Gate, both_protocols, echo, respond, stays, wait_until


@pytest.fixture
def make_origin(make_origin):
    """Over HTTP/2 too, a connection here carries one request at a time."""
    return lambda **options: make_origin(**{"max_streams": 1, **options})


def hold(proxy, origin):
    """Occupies a connection. Returns a function that lets its request finish."""
    gate = Gate()
    origin.script(gate.then(respond()))
    client = proxy.start_request("GET", origin)
    gate.wait_for()

    def release():
        gate.open()
        assert client.response().status == 200
    return release


def queue(proxy, *targets):
    """Makes a request wait for each target in turn, and returns their clients."""
    clients = []
    for target in targets:
        pending = proxy.total()["pending"]
        clients.append(proxy.start_request("GET", target))
        proxy.wait_for(pending=pending + 1)
    return clients


@both_protocols
def test_one_shot_clients_share_one_connection(origin, proxy):
    assert {proxy.post(origin).status for _ in range(100)} == {200}
    assert origin.opened == 1
    proxy.wait_for(requests=100, opened=1, reused=99, leased=0, available=1, pending=0, max=8192)
    row = proxy.route(origin)
    assert (row["rule"], row["max"], row["requests"], row["reused"]) == ("defaults", 4096, 100, 99)


@both_protocols
def test_each_response_reaches_its_own_client_under_contention(origin, keepwarm):
    def converse(number):
        words = [f"client {number} request {n}" for n in range(10)]
        return [proxy.post(origin, word).text for word in words] == words

    origin.default = echo()
    proxy = keepwarm({"defaults": {"max_per_route": 3}})
    with concurrent.futures.ThreadPoolExecutor(20) as clients:
        assert all(clients.map(converse, range(20)))
    assert origin.opened <= 3
    assert len(origin.requests) == 200


@both_protocols
def test_waiters_are_served_in_order_of_arrival(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    release = hold(proxy, origin)
    clients = queue(proxy, *(origin.url + name for name in "abcd"))
    row = proxy.route(origin)
    assert (row["leased"], row["available"], row["pending"]) == (1, 0, 4)

    release()
    assert [client.response().status for client in clients] == [200] * 4
    assert [request.target for request in origin.requests[1:]] == ["/a", "/b", "/c", "/d"]
    assert origin.opened == 1


@both_protocols
@pytest.mark.parametrize("max_pending", [0, 2])
def test_full_queue_refuses_at_once(origin, keepwarm, max_pending):
    proxy = keepwarm({"defaults": {"max_per_route": 1, "max_pending": max_pending}})
    release = hold(proxy, origin)
    clients = queue(proxy, *[origin] * max_pending)

    refused = proxy.get(origin)
    assert (refused.status, refused.error) == (503, "connection_limit_reached")
    assert "max_pending" in refused.text
    release()
    assert [client.response().status for client in clients] == [200] * max_pending


@both_protocols
def test_waiter_gives_up_after_the_lease_timeout(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1, "lease_timeout": "500ms"}})
    release = hold(proxy, origin)
    refused = proxy.post(origin)
    assert (refused.status, refused.error) == (503, "connection_limit_reached")
    assert "lease_timeout" in refused.text
    release()
    assert stays(lambda: len(origin.requests) == 1)


@both_protocols
def test_full_route_does_not_hold_up_another(make_origin, keepwarm):
    slow, other = make_origin(), make_origin()
    proxy = keepwarm({"upstreams": [{"match": slow.authority, "max_per_route": 1}]})
    hold(proxy, slow)
    queue(proxy, slow)
    assert proxy.get(other).status == 200
    assert (proxy.route(slow)["max"], proxy.route(other)["max"]) == (1, 4096)


@both_protocols
@pytest.mark.parametrize("order, expected", [("lifo", [2, 2, 2]), ("fifo", [0, 1, 2])])
def test_reuse_order(origin, keepwarm, order, expected):
    proxy = keepwarm({"defaults": {"reuse_order": order}})
    for idle, release in enumerate([hold(proxy, origin) for _ in range(3)], 1):
        release()
        proxy.wait_for(available=idle)
    for _ in range(3):
        proxy.get(origin)
        proxy.settle()
    assert [origin.connections.index(r.connection) for r in origin.requests[3:]] == expected


@both_protocols
def test_longest_idle_connection_makes_room_at_max_total(make_origin, keepwarm):
    recent, oldest, newcomer = make_origin(), make_origin(), make_origin()
    proxy = keepwarm({"limits": {"max_total": 2}})
    for origin in (recent, oldest, recent, newcomer):
        assert proxy.get(origin).status == 200
        proxy.settle()
    assert (proxy.closed(oldest), proxy.closed(recent)) == ({"evicted": 1}, {})
    wait_until(lambda: oldest.open_now == 0)


@both_protocols
def test_host_that_fills_max_total_does_not_starve_another(make_origin, keepwarm):
    greedy, starved = make_origin(), make_origin()
    greedy.default = Gate()
    proxy = keepwarm({"limits": {"max_total": 2}})
    release, _ = hold(proxy, greedy), hold(proxy, greedy)
    *_, latecomer = queue(proxy, greedy, greedy, starved)
    assert starved.opened == 0

    release()
    assert latecomer.response().status == 200


@both_protocols
def test_routes_take_turns_at_a_single_slot(make_origin, keepwarm):
    origins = [make_origin() for _ in range(3)]
    proxy = keepwarm({"limits": {"max_total": 1}})
    release = hold(proxy, origins[0])
    clients = queue(proxy, *origins * 2)
    release()
    assert [client.response().status for client in clients] == [200] * 6
    proxy.wait_for(leased=0, available=1)


@both_protocols
def test_lease_timeout_at_max_total_names_that_limit(make_origin, keepwarm):
    busy, other = make_origin(), make_origin()
    proxy = keepwarm({"limits": {"max_total": 1},
                      "upstreams": [{"match": other.authority, "lease_timeout": "50ms"}]})
    hold(proxy, busy)
    refused = proxy.get(other)
    assert refused.status == 503
    assert "max_total" in refused.text


def test_waiter_gets_a_new_connection_when_the_held_one_closes(origin, keepwarm):
    gate = Gate()
    origin.script(gate.then(respond(headers={"Connection": "close"})))
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    proxy.start_request("GET", origin)
    gate.wait_for()
    [waiter] = queue(proxy, origin)
    gate.open()
    assert waiter.response().status == 200
    assert origin.opened == 2


@both_protocols
def test_app_that_never_reads_its_response_leaks_no_connection(origin, keepwarm):
    origin.default = respond(body=bytes(20_000))
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    for _ in range(5):
        proxy.start_request("GET", origin)
    wait_until(lambda: len(origin.requests) == 5)
    proxy.wait_for(leased=0, available=1, opened=1)


@both_protocols
def test_idle_clients_hold_no_connection(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    proxy.connect().send(f"GET {origin.url} HTTP/1.1\r\n")
    assert [proxy.connect().get(origin).status for _ in range(5)] == [200] * 5
    assert origin.opened == 1


def test_requests_under_different_rules_never_share_a_connection(tls_origin, keepwarm, ca):
    proxy = keepwarm({
        "defaults": {"tls": {"ca_file": ca.file}},
        "upstreams": [{"match": f"api.example.test:{port}", "name": name, "scheme": "https",
                       "connect_to": tls_origin.authority}
                      for name, port in (("upgraded", 80), ("direct", 443))]})
    for scheme in ("http", "https") * 2:
        assert proxy.get(f"{scheme}://api.example.test/").status == 200
    for rule in ("upgraded", "direct"):
        assert proxy.route("https://api.example.test:443", rule)["requests"] == 2
    assert tls_origin.opened == 2
