"""A client that waits with a few bytes is charged for a few bytes."""

import pytest

from support import Gate, respond, wait_until

CLIENTS = 200
COOKIE = {"Cookie": "c" * 5000}


@pytest.fixture
def proxy(keepwarm):
    """It has as much memory for each client as the defaults have for each of 16,000."""
    return keepwarm({"limits": {"max_buffered": f"{8 * CLIENTS}KiB"}})


@pytest.mark.parametrize("begun", ["G", "GET http://a.test/ HTTP/1.1\r\nHost: a"])
def test_unfinished_heads_leave_room_for_a_large_cookie(origin, proxy, begun):
    for _ in range(CLIENTS):
        proxy.connect().send(begun)
    wait_until(lambda: proxy.stats()["clients"] == CLIENTS)
    assert proxy.get(origin, headers=COOKIE).status == 200
    assert proxy.stats()["buffered_bytes"] <= CLIENTS * 1024


def test_so_do_bytes_that_wait_behind_a_request(origin, proxy):
    gate = Gate()
    origin.script(*[gate.then(respond())] * CLIENTS)
    for _ in range(CLIENTS):
        proxy.connect().send(f"GET {origin.url} HTTP/1.1\r\nHost: {origin.authority}\r\n\r\nG")
    gate.wait_for(CLIENTS)
    assert proxy.get(origin, headers=COOKIE).status == 200
    gate.open()
