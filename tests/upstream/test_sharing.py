"""A connection is shared only while it is known to be in step with its upstream."""

import contextlib
import http.server
import time

import pytest

from support import both_protocols, echo, raw, respond, sequence, wait_until
from support.server import spawn

OK = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
SECRET = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret"


def is_shared(proxy, origin):
    for _ in range(2):
        assert proxy.get(origin).status == 200
    return origin.requests[-1].connection is origin.requests[-2].connection


def speak_unasked(proxy, origin, data):
    proxy.get(origin)
    proxy.settle()
    origin.requests[-1].connection.send(data)
    proxy.wait_for(available=0)


@pytest.mark.parametrize("method, status", [("GET", 200), ("POST", 502)])
def test_an_answer_that_comes_before_its_request_is_never_delivered(distant_hosts, make_origin,
                                                                    keepwarm, method, status):
    with distant_hosts.on_other_host():
        origin = make_origin(host=distant_hosts.FAR)
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    # The second answer leaves while the first is still on its way, and so before the next request.
    origin.script(sequence(raw(OK), lambda _: time.sleep(0.02), raw(SECRET)))
    first = proxy.start_request("GET", origin)
    proxy.wait_for(leased=1)
    second = proxy.start_request(method, origin, body=b"")
    assert first.response().text == "ok"
    response = second.response()
    assert response.status in (200, status) and "secret" not in response.text
    assert not is_shared(proxy, origin)


def test_of_two_answers_that_are_read_together_neither_is_delivered(distant_hosts, make_origin,
                                                                    keepwarm):
    with distant_hosts.on_other_host():
        origin = make_origin(host=distant_hosts.FAR)
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    origin.script(respond(), raw(SECRET + OK))
    clients = [proxy.start_request("GET", origin) for _ in range(2)]
    assert [client.response().text for client in clients] == ["ok", "ok"]


@pytest.mark.parametrize("stray", [
    SECRET, "junk", "HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n"])
def test_stray_bytes_give_each_client_its_own_connection(origin, proxy, stray):
    speak_unasked(proxy, origin, stray)
    alice, bob = proxy.connect(), proxy.connect()
    assert [client.get(origin).text for client in (alice, bob, alice, bob)] == ["ok"] * 4
    assert [len(connection.requests) for connection in origin.connections] == [1, 2, 2]
    alice.close()
    wait_until(lambda: origin.open_now == 1)
    assert "nobody asked for" in proxy.log()


def test_stray_bytes_drain_the_routes_other_connections(origin, keepwarm):
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "min_idle": 3}]})
    wait_until(lambda: origin.opened == 3)
    origin.script(raw(OK + SECRET))
    assert proxy.get(origin).text == "ok"
    wait_until(lambda: all(connection.closed for connection in origin.connections[:3]))


@pytest.mark.parametrize("cure", ["drain", "change"])
def test_sharing_stays_off_until_a_drain_or_a_change_of_the_rule(origin, keepwarm, cure):
    def config(ttl, *others):
        return {"upstreams": [*others, {"match": origin.authority, "ttl": ttl}]}

    proxy = keepwarm(config("1h"))
    speak_unasked(proxy, origin, SECRET)
    assert proxy.reload(config("1h", {"match": "other.test"})).status == 200
    assert not is_shared(proxy, origin)
    done = proxy.admin("/drain", "POST") if cure == "drain" else proxy.reload(config("2h"))
    assert done.status == 200 and is_shared(proxy, origin)


@pytest.mark.parametrize("farewell", [
    "HTTP/1.1 408 Timeout\r\nConnection: close\r\n\r\n", "HTTP/1.0 400 Bad\r\n\r\n",
    "\r\nHTTP/1.1 503 Busy\r\nConnection: close\r\nContent-Length: 3\r\n\r\nbye"])
def test_a_farewell_ends_only_its_connection(origin, proxy, farewell):
    speak_unasked(proxy, origin, farewell)
    assert is_shared(proxy, origin)


@pytest.mark.parametrize("reply", [OK, "HTTP/1.1 204 No Content\r\n\r\n"], ids=["200", "204"])
def test_blank_lines_end_nothing(origin, proxy, reply):
    origin.script(raw(reply + "\r\n"), raw(reply), raw("\r\n\r\n" + reply))
    for _ in range(3):
        assert proxy.post(origin).status < 300
        origin.connections[0].send("\r\n")
    assert (proxy.post(origin).status, origin.opened) == (200, 1)


class LeavesBodiesUnread(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(int(self.path[1:] or 200))
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_GET


@pytest.mark.parametrize("status, body", [
    (401, "password=hunter2"), (200, "password=hunter2"), (202, '{"user": "a", "password": "b"}')])
def test_a_body_that_was_left_unread_reaches_no_other_client(cleanup, proxy, status, body):
    server = cleanup.enter_context(
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), LeavesBodiesUnread))
    spawn(server.serve_forever, 0.01)
    cleanup.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}/"
    with contextlib.closing(proxy.connect()) as staying:
        assert staying.post(f"{url}{status}", body).status == status
        assert proxy.get(url).status == 200


@pytest.mark.parametrize("status", [302, 404, 503])
def test_a_client_keeps_the_connection_on_which_its_body_was_refused(origin, proxy, status):
    origin.script(respond(status))
    origin.default = echo()
    client = proxy.connect()
    assert client.post(origin).status == status
    assert [client.post(origin, "mine").text, proxy.post(origin, "other").text] == ["mine", "other"]
    assert [len(connection.requests) for connection in origin.connections] == [2, 1]
    client.close()
    wait_until(lambda: origin.connections[0].closed)


def test_a_kept_connection_gives_up_its_slot(origin, keepwarm):
    proxy = keepwarm({"defaults": {"max_per_route": 1}})
    origin.script(respond(401))
    client = proxy.connect()
    assert client.post(origin).status == 401
    assert [proxy.get(origin).status, client.get(origin).status] == [200, 200]


@both_protocols
def test_a_421_ends_its_connection(origin, proxy):
    origin.default = lambda exchange: respond(
        421 if exchange.connection is origin.connections[0] else 200)(exchange)
    assert [proxy.get(origin).status for _ in range(4)] == [421, 200, 200, 200]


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
    assert not is_shared(proxy, origin)
    proxy.stop()
    assert "4111111111111111" not in response.head.decode() + response.text + proxy.log()
