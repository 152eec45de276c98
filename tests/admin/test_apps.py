"""Who calls which upstream, and what that has saved."""

import json

import pytest

from support import Client, Gate, both_protocols, respond, wait_until
from support.interception import LocalCa
from support.metrics import Metrics
from support.units import in_unit
from support.users import NOBODY, WWW_DATA, as_user, needs_root

KNOWS_USERS = {"log": {"access": "stderr"}}


def apps(proxy):
    return proxy.admin_json("/apps")["apps"]


def calls(proxy):
    return {(app["user"], app["route"]): app["requests"] + app["tunnels"] for app in apps(proxy)}


@both_protocols
def test_each_call_that_did_not_wait_saves_one_handshake(tls_origin, ca, keepwarm):
    proxy = keepwarm({"defaults": {"tls": {"ca_file": ca.file}}})
    proxy.get(tls_origin)
    assert proxy.total()["saved_seconds"] == 0
    proxy.get(tls_origin)
    one = proxy.total()["saved_seconds"]
    assert 0 < one <= proxy.total()["connect"]["seconds"]
    for _ in range(3):
        proxy.get(tls_origin)
    saved = proxy.route(tls_origin)["saved_seconds"]
    assert one < saved <= 4 * proxy.total()["connect"]["seconds"]
    assert Metrics(proxy).value("saved_seconds_total", route=tls_origin.route) == saved
    [app] = apps(proxy)
    assert (app["route"], app["requests"], app["saved_seconds"], app["not_pooled"]) == (
        tls_origin.route, 5, saved, None)


def test_a_burst_of_slow_handshakes_does_not_inflate_the_saving(tls_origin, ca, relay, keepwarm):
    link = relay(tls_origin.port, 0)
    proxy = keepwarm({"upstreams": [{"match": "a.example.test", "connect_to": link.authority,
                                     "scheme": "https", "tls": {"ca_file": ca.file}}]})
    gate = Gate()
    tls_origin.script(*[gate.then(respond())] * 21)
    held = [proxy.start_request("GET", "http://a.example.test/")]
    gate.wait_for()
    usual = proxy.total()["connect"]["seconds"]
    link.delay = 0.2
    held += [proxy.start_request("GET", "http://a.example.test/") for _ in range(20)]
    gate.wait_for(21)
    gate.open()
    assert {client.response().status for client in held} == {200}
    proxy.get("http://a.example.test/")
    assert 0 < proxy.total()["saved_seconds"] < 5 * usual


def test_an_app_that_keeps_its_own_connection_would_not_have_waited(origin, proxy):
    client = proxy.connect()
    for _ in range(5):
        client.get(origin)
    assert (proxy.total()["reused"], proxy.total()["saved_seconds"]) == (4, 0)


def test_a_host_that_is_pooled_at_last_loses_its_reason(tls_origin, ca, keepwarm, tmp_path):
    host = "api.example.test"
    local = LocalCa(tmp_path / "local", host)
    rule = {"match": host, "connect_to": tls_origin.authority, "tls": {"ca_file": ca.file}}
    proxy = keepwarm({"upstreams": [rule]})

    def call(context):
        with Client(proxy.port) as client:
            client.tunnel(f"{host}:443")
            client.start_tls(context, host)
            assert client.get("/", headers={"Host": host}).status == 200

    call(ca.client_context())
    [app] = apps(proxy)
    assert (app["not_pooled"], app["command"]) == ("intercept_off", f"sudo keepwarm add {host}")
    assert app["would_save_seconds"] > 0
    report = proxy.cli("apps").stdout
    assert "0 of 1 calls were pooled" in report and f"\n    sudo keepwarm add {host}\n" in report

    proxy.reload({"ca": local.section, "upstreams": [{**rule, "intercept": True}]})
    call(local.client_context())
    assert proxy.total()["saved_seconds"] == 0, "the first call waited for the handshake"
    for _ in range(2):
        call(local.client_context())
    rows = {app["user"] is not None: app for app in apps(proxy)}
    assert {known: (app["requests"], app["tunnels"], app["not_pooled"])
            for known, app in rows.items()} == {False: (0, 1, None), True: (3, 0, None)}
    assert rows[True]["saved_seconds"] > 0
    assert len(json.loads(proxy.cli("apps", "--json").stdout)["apps"]) == 2


@needs_root
@pytest.mark.parametrize("config, expected", [
    ({}, {None: 3}), (KNOWS_USERS, {"www-data": 2, "nobody": 1})])
def test_users_are_told_apart_only_if_they_were_asked_for(origin, keepwarm, config, expected):
    proxy = keepwarm(config)
    for user in WWW_DATA, NOBODY, WWW_DATA:
        with as_user(user):
            client = proxy.connect()
        client.get(origin)
    wait_until(lambda: calls(proxy) == {(user, origin.route): n for user, n in expected.items()})


@needs_root
def test_a_unit_keeps_its_row_when_it_restarts(origin, keepwarm):
    proxy = keepwarm(KNOWS_USERS)
    for starts in 1, 2:
        with in_unit("shop.service"):
            proxy.get(origin)
            wait_until(lambda: [(app["unit"], app["requests"]) for app in apps(proxy)] == [
                ("shop.service", starts)])
    assert proxy.cli("apps").stdout.splitlines()[1].split()[:4] == [
        "root", "shop.service", origin.route, "2"]


def test_a_crawler_does_not_push_out_a_real_app(origin, keepwarm):
    proxy = keepwarm({"log": {"level": "error"}})
    client = proxy.connect()
    for target in [origin] * 5 + [f"http://host{n}.test/" for n in range(520)]:
        client.get(target)
    assert len(apps(proxy)) == 500 and calls(proxy)[None, origin.route] == 5


def test_the_share_of_reuse_counts_tunnels_too(origin, proxy):
    origin.default = respond()
    for _ in range(3):
        proxy.get(origin)
    proxy.connect().tunnel(origin.authority)
    lines = proxy.cli("stats").stdout.splitlines()
    assert "REUSE" in lines[2] and lines[-1].startswith("total") and " 50% " in lines[-1]
