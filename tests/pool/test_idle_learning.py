"""Learning how long an origin lets a connection idle, so that no POST races its FIN."""

import contextlib
import time

import pytest
from support import both_protocols, hang_up, respond, sequence, wait_until
from support.impatient import ImpatientOrigin


@pytest.fixture
def impatient(cleanup):
    return lambda *args, **options: cleanup.enter_context(
        contextlib.closing(ImpatientOrigin(*args, **options)))


def learned(proxy, origin):
    return proxy.route(origin)["learned_idle_timeout_seconds"]


def post_and_let_close(proxy, origin, times=1):
    for _ in range(times):
        assert proxy.post(origin).status == 200
        proxy.wait_for(leased=0, available=0)


def test_no_post_is_lost_to_the_idle_race_after_three_closes(impatient, proxy):
    origin = impatient(limit=1.0, fin_delay=0.06)
    post_and_let_close(proxy, origin, times=3)
    assert 1.0 <= learned(proxy, origin) < 1.3

    assert proxy.post(origin).status == 200
    for pause in (1.01, 1.02, 1.03, 1.04):  # the origin has given up, and its FIN is on the way
        time.sleep(pause)
        assert proxy.post(origin).status == 200
    assert (origin.lost, len(origin.served)) == (0, 8)


def test_a_learned_timeout_leaves_reuse_on_and_other_routes_alone(impatient, origin, proxy):
    hasty = impatient(limit=0.3)
    post_and_let_close(proxy, hasty, times=3)
    assert learned(proxy, hasty)

    assert {proxy.post(hasty).status for _ in range(20)} == {200}
    assert proxy.route(hasty)["reused"] >= 15
    assert proxy.get(origin).status == 200
    assert learned(proxy, origin) is None


def test_resets_teach_as_well_as_closes(impatient, proxy):
    origin = impatient(limit=0.3, fin_delay=60)  # a firewall that forgets, and answers with RST
    assert proxy.get(origin).status == 200
    for _ in range(3):
        time.sleep(0.5)
        assert proxy.get(origin).status == 200
    assert origin.lost == proxy.route(origin)["retries"] >= 1

    assert learned(proxy, origin)
    time.sleep(0.5)
    assert proxy.post(origin).status == 200


@both_protocols
def test_closes_that_cross_a_request_teach_too(origin, proxy):
    origin.script(respond(), *[hang_up(), respond()] * 3)
    assert proxy.get(origin).status == 200
    for _ in range(3):
        time.sleep(0.3)
        assert proxy.get(origin).status == 200
    assert learned(proxy, origin)


@pytest.mark.parametrize("headers, teaches", [({"Connection": "close"}, True), ({}, False)])
def test_a_parting_408_that_crosses_a_request_teaches_too(origin, proxy, headers, teaches):
    origin.script(*[respond(), respond(status=408, headers=headers)] * 3)
    for _ in range(3):
        assert proxy.post(origin).status == 200
        time.sleep(0.3)
        assert proxy.post(origin).status == 408
    assert bool(learned(proxy, origin)) == teaches


def test_the_estimate_rises_when_the_origin_grows_patient(impatient, proxy):
    origin = impatient(limit=0.2)
    post_and_let_close(proxy, origin, times=3)
    first = learned(proxy, origin)

    origin.limit = 3 * first

    def has_risen():
        post_and_let_close(proxy, origin)
        return (learned(proxy, origin) or 0) > 2 * first

    wait_until(has_risen, timeout=45)
    assert origin.lost == 0


def test_an_origin_that_hung_up_at_once_is_reused_when_it_stops(origin, proxy):
    origin.script(*[sequence(respond(), hang_up())] * 5)
    post_and_let_close(proxy, origin, times=5)

    assert {proxy.post(origin).status for _ in range(20)} == {200}
    assert proxy.route(origin)["reused"] >= 15


def test_learning_can_be_turned_off(impatient, keepwarm):
    proxy = keepwarm({"defaults": {"learn_idle_timeout": False}})
    origin = impatient(limit=0.2)
    post_and_let_close(proxy, origin, times=4)
    assert learned(proxy, origin) is None
    assert proxy.closed(origin) == {"upstream_closed": 4}
