"""Telling an upstream that hangs from one that is only slow. The tests skip the time between."""

import pytest

from support import (Gate, both_protocols, in_background, respond, respond_chunked, stall,
                     wait_until)
from support.clock import Clock


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


@pytest.fixture
def proxy(keepwarm, clock):
    return keepwarm({"defaults": {"max_per_route": 2, "connect_timeout": "5m",
                                  "lease_timeout": "5m"}}, env=clock.env)


@pytest.fixture
def findings_after(proxy, clock):
    """findings_after(seconds) gives each finding by its code."""
    def look(seconds):
        proxy.admin("/doctor")
        clock.skip(seconds)
        return {each["code"]: each for each in proxy.admin_json("/doctor")["findings"]}
    return look


def test_dials_that_get_no_answer(black_hole, proxy, findings_after):
    clients = [proxy.start_request("GET", f"http://127.0.0.1:{black_hole.port}/") for _ in range(3)]
    proxy.wait_for(leased=2, pending=1)
    found = findings_after(3)
    assert "hung" in found["upstream_failing"]["evidence"]
    assert found["route_saturated"]["advice"].endswith("connect_to: HOST:PORT")
    for client in clients:
        client.give_up()


@both_protocols
def test_apps_that_give_up_one_after_another(origin, proxy, findings_after):
    origin.default = stall()
    for count in range(1, 5):
        client = proxy.start_request("GET", origin)
        proxy.wait_for(requests=count, leased=1)
        found = findings_after(1)
        client.reset()
        proxy.settle()
    assert "hung" in found["upstream_failing"]["evidence"]


def test_a_hang_in_mid_response(origin, proxy, findings_after):
    gate = Gate()
    origin.default = respond_chunked(b"half", gate)
    for _ in range(3):
        proxy.start_request("GET", origin)
    gate.wait_for(2)
    proxy.wait_for(pending=1)
    found = findings_after(4)
    assert "route_saturated" in found and "long_leases" in found
    assert not any("max_per_route" in each["advice"] for each in found.values())


def test_an_upstream_that_is_always_slow_does_not_hang(origin, proxy, findings_after):
    first, later = Gate(), Gate()
    origin.script(first.then(respond()))
    origin.default = later.then(respond())
    call = in_background(proxy.get, origin)
    first.wait_for()
    assert list(findings_after(20)) == ["long_leases"]
    first.open()
    assert call.result().status == 200

    calls = [in_background(proxy.get, origin) for _ in range(5)]
    later.wait_for(2)
    proxy.wait_for(pending=3)
    found = findings_after(20)
    assert "upstream_failing" not in found
    assert "raise max_per_route" in found["route_saturated"]["advice"]
    later.open()
    assert {call.result().status for call in calls} == {200}


@pytest.mark.parametrize("earlier_calls, hangs_after", [(0, 30), (3, 10)])
def test_a_silence_that_has_cost_no_call_is_a_hang_only_once_it_is_long(
        origin, keepwarm, clock, earlier_calls, hangs_after):
    proxy = keepwarm({"defaults": {"lease_timeout": "5m"}}, env=clock.env)
    for _ in range(earlier_calls):
        proxy.get(origin)
    origin.default = stall()
    for _ in range(4):
        proxy.start_request("GET", origin)
    wait_until(lambda: len(origin.requests) == earlier_calls + 4)
    codes = []
    for _ in range(hangs_after // 5 + 1):
        codes.append([each["code"] for each in proxy.admin_json("/doctor")["findings"]])
        clock.skip(5)
    assert codes[1] == [] and codes[-1] == ["upstream_failing"]


def test_a_hang_is_named_one_second_after_the_last_answer(origin, proxy, clock):
    """One look sees both that answer and the calls that hang."""
    origin.script(respond())
    origin.default = stall()
    proxy.get(origin)
    for _ in range(3):
        proxy.start_request("GET", origin)
    wait_until(lambda: len(origin.requests) == 3)
    clock.skip(1)
    [finding] = [each for each in proxy.admin_json("/doctor")["findings"]
                 if each["code"] == "route_saturated"]
    assert "hangs" in finding["advice"]


def test_many_hung_routes_that_fill_max_total_together(origin, keepwarm, clock):
    origin.default = stall()
    proxy = keepwarm({"limits": {"max_total": 8},
                      "upstreams": [{"match": "*", "connect_to": origin.authority}]}, env=clock.env)
    for number in range(9):
        proxy.start_request("GET", f"http://host{number}.test/")
    proxy.wait_for(leased=8, pending=1)
    wait_until(lambda: len(origin.requests) == 8)
    clock.skip(2)
    [finding] = [each for each in proxy.admin_json("/doctor")["findings"]
                 if each["code"] == "total_saturated"]
    assert "hangs" in finding["advice"] and "max_total" not in finding["advice"]
