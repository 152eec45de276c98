"""Origins that send a body after a reply that may have none."""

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
