"""The state file, and what passes from one process to the next."""

import contextlib
import fcntl
import json
import os
import random
import signal

import pytest

from support import Gate, in_background, raw, respond, stays, wait_until
from support.clock import Clock
from support.upgrades import adopt_orphans, upgrade  # noqa: F401

HEADER = b'{"format":"keepwarm-state","version":1}\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state" / "state.jsonl"


@pytest.fixture
def config(file):
    return {"state_dir": file.parent}


@pytest.fixture
def outage(make_origin):
    """outage(proxy) gives the daemon an event to remember, and returns that event's route."""
    def cause(proxy):
        origin = make_origin()
        origin.default = respond(503)
        for _ in range(5):
            proxy.get(origin)
        assert origin.route in remembered(proxy)
        return origin.route
    return cause


def remembered(proxy):
    return {event["route"] for event in proxy.admin_json("/history")["events"]}


def saved(file):
    records = map(json.loads, file.read_text().splitlines()[1:]) if file.is_file() else []
    return {record["route"] for record in records if record["section"] == "events"}


def identity(file):
    status = file.stat()
    return status.st_ino, status.st_mtime_ns


@contextlib.contextmanager
def hung_disk(file):
    """A writer waits for this lock, as it would for a disk that does not answer."""
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def is_writing(proxy):
    with open("/proc/locks") as locks:
        return any("->" in line and f" {proxy.process.pid} " in line for line in locks)


def test_the_default_folder_is_the_one_that_systemd_gives(keepwarm, file, tmp_path):
    env = {"STATE_DIRECTORY": f"{file.parent}:{tmp_path / 'second'}"}
    assert keepwarm({"state_dir": "off"}, env=env).stop() == 0
    assert not file.parent.exists()
    assert keepwarm(env=env).stop() == 0
    assert file.read_bytes().startswith(HEADER)
    assert (file.stat().st_mode & 0o777, list(file.parent.iterdir())) == (0o600, [file])


def test_a_reload_turns_it_on_moves_it_and_turns_it_off(proxy, outage, file, tmp_path):
    first, moved = outage(proxy), tmp_path / "moved" / file.name
    for each in file, moved:
        assert proxy.reload({"state_dir": each.parent}).status == 200
        wait_until(lambda: saved(each) == {first})
    assert proxy.reload({}).status == 200
    second = outage(proxy)
    assert remembered(proxy) == {first, second}
    assert proxy.stop() == 0
    assert saved(file) == saved(moved) == {first}


def test_an_idle_daemon_does_not_write(keepwarm, config, file, peer, tmp_path):
    clock = Clock(tmp_path)
    proxy = keepwarm(config, env=clock.env)
    tunnel = proxy.connect()
    assert tunnel.tunnel(peer.authority).status == 200
    wait_until(lambda: clock.skip(10) or remembered(proxy) or
               file.exists() and peer.authority in file.read_text())
    before = identity(file)
    for _ in range(3):
        clock.skip(20)
        assert proxy.reload(config).status == 200 and remembered(proxy) == set()
    assert stays(lambda: identity(file) == before)
    tunnel.close()


def test_it_holds_no_secret(keepwarm, config, file, origin):
    origin.default = respond(503, b"hunter2", {"Set-Cookie": "hunter2"})
    proxy = keepwarm({**config, "upstreams": [
        {"match": "far.example.test", "parent": f"http://me:hunter2@{origin.authority}"}]})
    for target in [f"http://me:hunter2@{origin.authority}/hunter2?key=hunter2",
                   "http://far.example.test/"] * 5:
        proxy.post(target, b"hunter2", headers={"Authorization": "Bearer hunter2"})
    assert proxy.stop() == 0
    assert origin.route in saved(file)
    assert "hunter2" not in file.read_text() and "bWU6aHVudGVyMg" not in file.read_text()


def oversized(file):
    file.write_bytes(HEADER)
    os.truncate(file, 1 << 40)


DAMAGE = {
    "empty": lambda file: file.write_bytes(b""),
    "noise": lambda file: file.write_bytes(random.Random(1).randbytes(100_000)),
    "deep": lambda file: file.write_bytes(HEADER + b"[" * 200_000),
    "oversized": oversized,
    "pipe": os.mkfifo,
    "folder": os.mkdir,
    "link": lambda file: file.symlink_to("/dev/zero"),
    "newer": lambda file: file.write_bytes(HEADER.replace(b"1", b"2") + b"\x00anything"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_set_aside_and_stops_nothing(keepwarm, config, file, outage, damage):
    file.parent.mkdir()
    DAMAGE[damage](file)
    inode = file.lstat().st_ino
    proxy = keepwarm(config)
    aside = file.with_name(file.name + (".newer" if damage == "newer" else ".damaged"))
    assert f"set aside as {aside}" in proxy.log() and aside.lstat().st_ino == inode
    route = outage(proxy)
    assert proxy.stop() == 0
    assert saved(file) == {route} and proxy.log().count("set aside") == 1


def test_one_damaged_line_loses_no_other(keepwarm, config, file, outage):
    proxy = keepwarm(config)
    kept, lost = outage(proxy), outage(proxy)
    assert proxy.stop() == 0
    file.write_text("".join(line[:30] + "\n" if lost in line else line
                            for line in file.read_text().splitlines(keepends=True)))
    proxy.start(config)
    assert remembered(proxy) == {kept} and "is damaged at line" in proxy.log()


def test_a_newer_file_is_not_overwritten_after_a_reload(proxy, config, file):
    file.parent.mkdir()
    DAMAGE["newer"](file)
    assert proxy.reload(config).status == 200
    wait_until(lambda: "from a newer keepwarm" in proxy.log())
    assert file.with_suffix(".jsonl.newer").read_bytes().endswith(b"anything")


def test_a_folder_that_cannot_be_used_is_reported_once_and_tried_again(keepwarm, config, file,
                                                                       outage, tmp_path):
    clock = Clock(tmp_path)
    file.parent.touch()
    proxy = keepwarm(config, env=clock.env)
    wait_until(lambda: "cannot use" in proxy.log())
    route = outage(proxy)
    clock.skip(60)
    assert stays(lambda: proxy.stats() and proxy.log().count("cannot use") == 1)
    file.parent.unlink()
    clock.skip(60)
    wait_until(lambda: proxy.stats() and saved(file) == {route})


def test_a_disk_that_hangs_holds_up_neither_requests_nor_the_exit(keepwarm, config, file, origin,
                                                                  tmp_path):
    clock = Clock(tmp_path)
    file.parent.mkdir()
    with hung_disk(file):
        proxy = keepwarm(config, env=clock.env)
        wait_until(lambda: is_writing(proxy))
        assert proxy.get(origin).status == proxy.reload(config).status == 200
        proxy.process.send_signal(signal.SIGTERM)
        wait_until(lambda: clock.skip(1) or proxy.process.poll() is not None)
    assert proxy.process.returncode == 0 and "gave up waiting" in proxy.log()


def test_upgrades_need_no_file(proxy, outage):
    routes = set()
    for _ in range(2):
        routes.add(outage(proxy))
        assert upgrade(proxy).wait() == 0
        assert remembered(proxy) == routes


def test_a_replaced_process_never_writes(keepwarm, config, file, outage, origin):
    """Not with a write that began before the upgrade, nor after a reload, nor when it exits."""
    gate = Gate()
    origin.script(gate.then(respond()))
    file.parent.mkdir()
    with hung_disk(file):
        proxy = keepwarm(config)
        wait_until(lambda: is_writing(proxy))
        before = outage(proxy)
        call = in_background(proxy.get, origin)
        gate.wait_for()
        old = upgrade(proxy)
        wait_until(lambda: is_writing(proxy))
        old.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, old.pid, os.WSTOPPED)
    after = outage(proxy)
    assert proxy.reload(config).status == 200
    wait_until(lambda: saved(file) == {before, after})
    old.send_signal(signal.SIGCONT)
    gate.open()
    assert (call.result().status, old.wait()) == (200, 0)
    assert saved(file) == {before, after}


def is_shared(proxy, origin):
    assert [proxy.get(origin).status for _ in range(2)] == [200, 200]
    return origin.requests[-1].connection is origin.requests[-2].connection


def answer_twice(proxy, origin, file):
    origin.script(raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok" * 2))
    proxy.get(origin)
    wait_until(lambda: file.exists() and "strays_since" in file.read_text())


@pytest.mark.parametrize("change, forgotten", [({}, False), ({"ttl": "1h"}, True)])
def test_stray_responses_are_remembered_until_their_rule_changes(keepwarm, config, file, origin,
                                                                 change, forgotten):
    proxy = keepwarm({**config, "upstreams": [{"match": origin.authority}]})
    answer_twice(proxy, origin, file)
    proxy.stop(signal.SIGKILL)
    proxy.start({**config, "via": True, "upstreams": [
        {"match": "other.example.test"}, {"match": origin.authority, **change}]})
    assert is_shared(proxy, origin) == forgotten


def test_a_drain_forgets_stray_responses_for_good(keepwarm, config, file, origin):
    proxy = keepwarm(config)
    answer_twice(proxy, origin, file)
    proxy.admin("/drain", "POST")
    wait_until(lambda: "strays_since" not in file.read_text())
