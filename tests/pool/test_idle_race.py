"""A request that can't be replayed takes an idle connection only at an age known to be safe."""

import concurrent.futures
import contextlib
import time

import pytest
from support import both_protocols, respond


def post_after(proxy, target, *pauses):
    statuses = []
    for pause in pauses:
        time.sleep(pause)
        statuses.append(proxy.post(target).status)
    return statuses


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_not_even_the_first_post_crosses_the_close_of_nginx(distant_hosts, cleanup, tmp_path, ca,
                                                            keepwarm, scheme):
    nginx = cleanup.enter_context(contextlib.closing(distant_hosts.nginx(
        tmp_path / "nginx", 8000, ca, scheme == "https", "keepalive_timeout 1s;")))
    proxy = keepwarm({"upstreams": [{"match": "*", "connect_to": f"{distant_hosts.FAR}:8000",
                                     "tls": {"ca_file": ca.file}}]})
    # After 0.9 to 1 s, a request arrives too late, but the FIN has not yet come.
    pauses = [0.91, 0.93, 0.95, 0.97]

    def race(pause):
        return post_after(proxy, f"{scheme}://at{pause * 100:.0f}.example.test/", 0, pause, pause)

    with concurrent.futures.ThreadPoolExecutor(len(pauses)) as apps:
        assert list(apps.map(race, pauses)) == [[200] * 3] * 4
    assert len(nginx.served(12)) == 12


def test_an_app_that_posts_now_and_then_pays_two_handshakes(origin, proxy):
    assert post_after(proxy, origin, 0, 0.8, 0.8, 0.8) == [200] * 4
    assert [len(connection.requests) for connection in origin.connections] == [1, 3]
    assert origin.open_now == 2


def test_over_http2_a_ping_saves_the_second_handshake(make_origin, keepwarm):
    origin, proxy = make_origin(protocol="2"), keepwarm({"defaults": {"http_version": 2}})
    assert post_after(proxy, origin, 0, 0.8) == [200] * 2
    assert (origin.opened, origin.connections[0].http2.pings) == (1, 1)


@pytest.mark.parametrize("settings, headers", [
    ({}, {"Keep-Alive": "timeout=60"}),
    ({"validate_request": "HEAD /", "validate_after_inactivity": "500ms",
      "validate_timeout": "10s"}, {}),
    ({"learn_idle_timeout": False}, {}),
], ids=["announced", "validated", "turned off"])
def test_a_post_reuses_an_older_connection(origin, keepwarm, settings, headers):
    origin.default = respond(headers=headers)
    assert post_after(keepwarm({"defaults": settings}), origin, 0, 0.8) == [200] * 2
    assert origin.opened == 1


@both_protocols
def test_a_get_reuses_a_connection_of_any_age(origin, proxy):
    proxy.get(origin)
    time.sleep(0.8)
    assert (proxy.get(origin).status, origin.opened) == (200, 1)


def test_an_early_close_lowers_the_age(origin, proxy):
    proxy.post(origin)
    time.sleep(0.2)
    origin.hang_up_all()
    proxy.wait_for(available=0)
    assert post_after(proxy, origin, 0, 0.7) == [200] * 2
    assert proxy.route(origin)["reused"] == 0
