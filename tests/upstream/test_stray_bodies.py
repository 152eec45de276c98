"""Origins that send a body after a reply that may have none, or more than they announced."""

import pytest

from support import raw, respond, sequence


@pytest.mark.parametrize("method, status", [("HEAD", "200 OK"), ("GET", "304 Not Modified")])
def test_late_body_is_named_and_harms_only_one_request(origin, proxy, method, status):
    reply = raw(f"HTTP/1.1 {status}\r\nContent-Length: 5\r\n\r\n")
    origin.script(reply, sequence(raw("stray"), respond()), reply)
    proxy.request(method, origin)
    response = proxy.post(origin)
    assert (response.status, "stray body" in response.text) == (502, True)

    proxy.request(method, origin)
    assert [proxy.post(origin).status for _ in range(2)] == [200, 200]
    assert [len(connection.requests) for connection in origin.connections] == [2, 1, 2]


def test_late_rest_of_a_body_is_not_shown_to_the_next_app(origin, proxy):
    origin.script(raw("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\ncard="), raw("4111111111111111"))
    proxy.get(origin)
    response = proxy.post(origin)
    assert response.status == 502 and "its last response" in response.text
    proxy.stop()
    assert "4111111111111111" not in response.head.decode() + response.text + proxy.log()
