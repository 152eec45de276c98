"""NTLM and Negotiate log in a connection, so that connection must serve one client only."""

import pytest

from support import hang_up, respond, wait_until

each_scheme = pytest.mark.parametrize("scheme", ["NTLM", "negotiate"])


def windows_server(exchange):
    """Asks for two legs on one connection, and from then on takes that connection for the user."""
    connection = exchange.connection
    scheme, _, token = (exchange.request.header("Authorization") or "").partition(" ")
    if token == "hello":
        connection.challenged = True
        respond(401, headers={"WWW-Authenticate": f"{scheme} challenge"})(exchange)
        return
    if token and getattr(connection, "challenged", False):
        connection.user = token
    if hasattr(connection, "user"):
        respond(body=connection.user.encode())(exchange)
    else:
        respond(401, headers=[("WWW-Authenticate", "Negotiate"),
                              ("WWW-Authenticate", "NTLM")])(exchange)


@pytest.fixture
def origin(origin):
    origin.default = windows_server
    return origin


def say(client, origin, token, scheme="NTLM"):
    return client.get(origin, headers={"Authorization": f"{scheme} {token}"})


def log_in(proxy, origin, user, scheme="NTLM"):
    client = proxy.connect()
    assert say(client, origin, "hello", scheme).status == 401
    assert say(client, origin, user, scheme).text == user
    return client


@each_scheme
def test_logged_in_connection_serves_its_client_and_no_other(origin, proxy, scheme):
    alice = log_in(proxy, origin, "alice", scheme)
    assert proxy.get(origin).status == 401
    assert alice.get(origin).text == "alice"


def test_interleaved_logins_do_not_cross(origin, proxy):
    clients = {user: proxy.connect() for user in ("alice", "bob")}
    for client in clients.values():
        say(client, origin, "hello")
    for user, client in clients.items():
        say(client, origin, user)
    assert [client.get(origin).text for client in clients.values()] == ["alice", "bob"]


@pytest.mark.parametrize("leave", ["close", "reset"])
def test_logged_in_connection_closes_with_its_client(origin, proxy, leave):
    getattr(log_in(proxy, origin, "alice"), leave)()
    wait_until(lambda: origin.open_now == 0)
    assert proxy.get(origin).status == 401


def test_login_in_a_single_request_is_not_left_in_the_pool(origin, proxy):
    origin.script(respond())
    proxy.get(origin, headers={"Authorization": "Negotiate ticket", "Connection": "close"})
    wait_until(lambda: origin.open_now == 0)


def test_login_survives_a_request_to_another_origin(origin, make_origin, proxy):
    other = make_origin()
    alice = log_in(proxy, origin, "alice")
    assert alice.get(other).text == "ok"
    assert proxy.get(origin).status == 401
    assert alice.get(origin).text == "alice"


def test_one_client_may_log_in_to_two_origins_in_turn(origin, make_origin, proxy):
    other, client = make_origin(), proxy.connect()
    other.default = windows_server
    for server in (origin, other, origin):
        say(client, server, "hello")
        assert say(client, server, "alice").text == "alice"
    assert [proxy.get(server).status for server in (origin, other)] == [401, 401]


def test_client_can_log_in_again_after_the_origin_hangs_up(origin, proxy):
    alice = log_in(proxy, origin, "alice")
    origin.hang_up_all()
    proxy.wait_for(leased=0, available=0)
    if alice.has_input(timeout=0.1):  # closing the client too is what a direct connection shows
        alice = proxy.connect()
    assert say(alice, origin, "hello").status == 401
    assert say(alice, origin, "alice").text == "alice"


def test_post_on_a_logged_in_connection_is_not_sent_twice(origin, proxy):
    alice = log_in(proxy, origin, "alice")
    origin.script(hang_up())
    assert alice.post(origin).status == 502
    assert [request.method for request in origin.requests].count("POST") == 1


def test_other_schemes_and_bare_challenges_pin_nothing(origin, proxy):
    for scheme in ("Basic", "Bearer", "Digest", "Basic"):
        assert say(proxy.connect(), origin, "token", scheme).status == 401
    assert origin.opened == 1
