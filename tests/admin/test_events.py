"""An event tells what happened while it lasted, whatever has changed since."""

import datetime

import pytest

from support import Gate, hang_up, in_background, respond, wait_until
from support.clock import Clock


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


def events(proxy, code):
    return [each for each in proxy.admin_json("/history")["events"] if each["code"] == code]


def seconds(event):
    began, ended = (datetime.datetime.fromisoformat(event[name]) for name in ("began", "ended"))
    return (ended - began).total_seconds()


@pytest.mark.parametrize("section, limit, code", [("defaults", "max_per_route", "route_saturated"),
                                                  ("limits", "max_total", "total_saturated")])
def test_it_keeps_the_limit_of_its_time(origin, keepwarm, section, limit, code):
    proxy = keepwarm({section: {limit: 2}})
    gate = Gate()
    origin.default = gate.then(respond())
    calls = [in_background(proxy.get, origin) for _ in range(9)]
    proxy.wait_for(leased=2, pending=7)
    proxy.reload({section: {limit: 10}})
    proxy.wait_for(leased=9, pending=0)
    [event] = events(proxy, code)
    assert f"{limit} (2)" in event["evidence"] and "7 of 9 requests queued" in event["evidence"]
    [finding] = proxy.admin_json("/doctor")["findings"]
    assert finding["advice"].endswith(f"{limit}: 10")

    calls += [in_background(proxy.get, origin) for _ in range(7)]
    proxy.wait_for(leased=10, pending=6)
    first, second = events(proxy, code)
    assert (first["evidence"], first["state"]) == (event["evidence"], "ended")
    assert f"{limit} (10)" in second["evidence"]
    gate.open()
    assert {call.result().status for call in calls} == {200}


def test_it_keeps_its_whole_count_through_a_reload(free_port, proxy):
    down = f"http://127.0.0.1:{free_port()}/"
    for calls in 20, 5:
        for _ in range(calls):
            proxy.get(down)
        proxy.reload()
    [event] = events(proxy, "upstream_failing")
    assert "25 of the last 25 requests failed" in event["evidence"]


def test_it_keeps_each_symptom(origin, keepwarm, clock):
    proxy = keepwarm({"defaults": {"retry": "never", "lease_timeout": "5m"}}, env=clock.env)
    gate = Gate()
    origin.default = gate.then(hang_up())
    calls = [in_background(proxy.get, origin) for _ in range(3)]
    gate.wait_for(3)
    for _ in range(7):
        events(proxy, "upstream_failing")
        clock.skip(5)
    gate.open()
    assert {call.result().status for call in calls} == {502}
    origin.close()
    wait_until(lambda: "refused" in proxy.get(origin).text)
    [event] = events(proxy, "upstream_failing")
    for symptom in "answered none of 3", " with connection_terminated", "1 with connection_refused":
        assert symptom in event["evidence"]


def test_it_ends_at_its_last_failure(origin, keepwarm, clock):
    proxy = keepwarm(env=clock.env)
    origin.script(*[respond(503)] * 3)
    for pause in 5, 5, 120, 11:
        proxy.get(origin)
        events(proxy, "upstream_5xx")
        clock.skip(pause)
    [event] = events(proxy, "upstream_5xx")
    assert event["state"] == "ended" and 10 <= seconds(event) < 60
