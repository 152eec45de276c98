"""History, events and the table of apps, from one process to the next."""

import json
import signal

import pytest

from support import respond, wait_until
from support.clock import Clock
from support.upgrades import adopt_orphans, upgrade  # noqa: F401


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


@pytest.fixture
def config(tmp_path):
    return {"state_dir": tmp_path / "state"}


def records(config):
    file = config["state_dir"] / "state.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def have_an_outage(proxy, origin):
    origin.script(respond(), *[respond(503)] * 4)
    for _ in range(5):
        proxy.get(origin)
    proxy.connect().tunnel(origin.authority)
    return proxy.admin_json("/history")["events"], proxy.admin_json("/apps")


def counts(proxy, origin):
    report = proxy.admin_json(f"/history?route={origin.route}")
    [row] = report["routes"]
    return [sum(row["requests"]), sum(row["5xx"]), sum(report["total"]["requests"])]


@pytest.mark.parametrize("pause", [0, 600])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_they_survive_a_restart_and_a_crash(origin, keepwarm, config, clock, ending, pause):
    proxy = keepwarm(config, env=clock.env)
    [event], apps = have_an_outage(proxy, origin)
    if ending == signal.SIGKILL:
        clock.skip(10)
        wait_until(lambda: proxy.stats() and any("evidence" in each for each in records(config)))
    proxy.close_clients()
    proxy.stop(ending)
    clock.skip(pause)
    proxy.start(config, env=clock.env)

    report = proxy.admin_json("/history")
    assert report["events"] == [{**event, "state": "unconfirmed", "ended": event["last_seen"]}]
    assert len(report["earlier_runs"]) == 1 and proxy.admin_json("/apps") == apps
    assert counts(proxy, origin) == [5, 4, 5]
    if pause:
        assert report["total"]["requests"][-60:] == report["total"]["available"][-58:] + [0, 0]

    proxy.get(origin)
    assert counts(proxy, origin) == [6, 4, 6]
    clock.skip(20)
    assert counts(proxy, origin) == [6, 4, 6]
    assert [app["requests"] for app in proxy.admin_json("/apps")["apps"]] == [0, 6]
    assert "upstream_5xx" in proxy.cli("doctor").stdout


def test_they_add_up_over_upgrades_with_no_file(origin, proxy):
    for upgrades in 1, 2, 3:
        have_an_outage(proxy, origin)
        proxy.close_clients()
        assert upgrade(proxy).wait() == 0
        assert counts(proxy, origin) == [5 * upgrades, 4 * upgrades, 5 * upgrades]
        assert [(app["tunnels"], app["requests"]) for app in proxy.admin_json("/apps")["apps"]] == [
            (upgrades, 0), (0, 5 * upgrades)]


def test_many_busy_routes_keep_the_file_small(origin, keepwarm, config, clock):
    config["upstreams"] = [{"match": "*.test", "connect_to": origin.authority}]
    proxy = keepwarm(config, env=clock.env)
    proxy.get("http://host0.test/")
    assert proxy.stop() == 0
    head, *sound = records(config)
    [series] = [each for each in sound if "steps" in each and "route" in each]
    series["steps"] = [[n, *[1000] * len(series["columns"])] for n in range(350)]
    busy = [{**series, "route": f"http://host{n}.test:80"} for n in range(1, 300)]
    file = config["state_dir"] / "state.jsonl"
    file.write_text("".join(json.dumps(line) + "\n" for line in [head, *sound, *busy]))
    clock.skip(3500)
    proxy.start(config, env=clock.env)
    assert proxy.stop() == 0
    assert file.stat().st_size < 1 << 20
    assert sum(len(each.get("steps", [])) > 10 for each in records(config)) == 300


def test_history_still_ends_after_an_hour(origin, keepwarm, config, clock):
    proxy = keepwarm(config, env=clock.env)
    have_an_outage(proxy, origin)
    proxy.close_clients()
    for pause, expected in (1000, 5), (1000, 5), (1700, 0), (4000, 0):
        assert proxy.stop() == 0
        clock.skip(pause)
        proxy.start(config, env=clock.env)
        report = proxy.admin_json("/history")
        assert sum(report["total"]["requests"]) == expected
        assert sum(sum(row["requests"]) for row in report["routes"]) == expected
    assert (report["earlier_runs"], len(report["events"])) == ([], 1)


def test_a_wrong_value_in_any_member_stops_nothing(origin, keepwarm, config):
    proxy = keepwarm(config)
    have_an_outage(proxy, origin)
    proxy.close_clients()
    assert proxy.stop() == 0
    head, *sound = records(config)
    wrong = [None, -1, 0, 2**63 - 1, 2**53, "", "\x1b[2J", "\x9b2J", "x" * 5000, [[]], [{}] * 400,
             [[2**62] * 15], [[5] * 15, [4] * 15]]
    for value in wrong:
        damaged = [{**record, key: value} for record in sound for key in record if key != "section"]
        lines = [head, *damaged, *sound]
        (config["state_dir"] / "state.jsonl").write_text(
            "".join(json.dumps(line) + "\n" for line in lines))
        proxy.start(config)
        assert proxy.get(origin).status == 200
        assert proxy.admin_json("/history") and proxy.admin_json("/apps")
        if isinstance(value, str):
            said = proxy.cli("doctor", "--all").stdout + proxy.cli("apps").stdout
            assert not {"\x1b", "\x9b"} & set(said)
        assert proxy.stop() == 0
