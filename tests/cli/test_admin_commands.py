"""`keepwarm stats` and `keepwarm reload`, and how such commands reach the daemon."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import termios

import pytest

from support import BINARY, PATIENCE, raw, run_cli
from support.daemon import environment


@contextlib.contextmanager
def watching(proxy, *args, **options):
    """Runs `stats --watch`, which must exit 0 on Ctrl-C."""
    with subprocess.Popen([BINARY, "stats", "--watch", "--admin", proxy.admin_address, *args],
                          env=environment(), text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0


def test_stats_is_a_table_with_the_busiest_route_first(make_origin, keepwarm):
    quiet, busy = make_origin(), make_origin()
    proxy = keepwarm({"upstreams": [{"match": busy.authority, "name": "café"}]})
    assert "No routes yet" in proxy.cli("stats").stdout
    for origin in quiet, busy, busy, busy, busy:
        proxy.get(origin)
    proxy.settle()
    table = proxy.cli("stats").stdout.splitlines()[2:]
    assert [line.split() for line in table] == [
        "ROUTE RULE LEASED AVAILABLE PENDING MAX REQUESTS OPENED REUSE ERRORS".split(),
        f"{busy.route} café 0 1 0 4096 4 1 75% 0".split(),
        f"{quiet.route} defaults 0 1 0 4096 1 1 0% 0".split(),
        "total 0 2 0 8192 5 2 60% 0".split()]
    assert len(set(map(len, table))) == 1


def test_stats_as_json_is_what_the_endpoint_gives(origin, proxy):
    proxy.get(origin)
    proxy.settle()
    printed = run_cli("stats", "--json", "-c", proxy.config_file).stdout
    assert json.loads(printed)["routes"] == proxy.stats()["routes"]


def test_the_address_may_be_a_url_but_not_the_proxys_port(proxy):
    assert run_cli("stats", "--admin", f"http://{proxy.admin_address}/").returncode == 0
    assert run_cli("reload", "--admin", proxy.port).returncode == 1
    assert "proxy_loop_detected" in proxy.log()


def test_a_broken_file_points_to_the_other_way_of_finding_the_daemon(tmp_path):
    (tmp_path / "keepwarm.yaml").write_text("defaults: [")
    result = run_cli("doctor", "-c", tmp_path / "keepwarm.yaml")
    assert result.returncode == 1 and "invalid YAML" in result.stderr and "--admin" in result.stderr


def test_control_characters_never_reach_the_terminal(origin):
    row = {"route": "http://a:1\x1b[2J", "rule": "b\x9b2J\n"}
    origin.default = raw(b"HTTP/1.0 200 OK\r\nContent-Length: 200\r\n\r\n"
                         + json.dumps({"total": {}, "routes": [row]}).ljust(200).encode(), True)
    output = run_cli("stats", "--admin", origin.authority).stdout
    assert r"http://a:1\x1b[2J  b\x9b2J\x0a" in output


def test_watch_prints_a_json_line_each_second(origin, proxy):
    with watching(proxy, "--json", stdout=subprocess.PIPE) as watch:
        assert json.loads(watch.stdout.readline())["total"]["requests"] == 0
        proxy.get(origin)
        assert any(json.loads(line)["total"]["requests"] == 1 for line in watch.stdout)


def test_watch_redraws_a_terminal_and_fits_it(make_origin, proxy, cleanup):
    for _ in range(5):
        proxy.get(make_origin())
    screen, terminal = pty.openpty()
    cleanup.callback(os.close, screen), cleanup.callback(os.close, terminal)
    termios.tcsetwinsize(terminal, (8, 80))
    output = b""
    with watching(proxy, stdout=terminal):
        while output.count(b"not shown: 3\r\n") < 2:
            output += os.read(screen, 4096)
    frame = output.split(b"\x1b[H\x1b[J")[2]
    assert frame.count(b"\n") == 7 and b"0 requests/s" in frame
    assert b"RULE" not in frame and max(map(len, frame.splitlines())) <= 80


def test_reload_waits_and_reports_the_files_error(proxy):
    proxy.configure({"limits": {"max_total": 5}})
    assert proxy.cli("reload").returncode == 0
    assert proxy.total()["max"] == 5

    proxy.configure("limits:\n  max_totl: 6\n")
    result = proxy.cli("reload")
    assert result.returncode == 1
    assert f"{proxy.config_file}:2:3: " in result.stderr and "max_total" in result.stderr
    assert proxy.total()["max"] == 5


@pytest.mark.parametrize("command", [["stats"], ["stats", "--watch"], ["doctor"], ["reload"]])
def test_with_no_daemon_the_error_names_the_address(free_port, command):
    port = free_port()
    result = run_cli(*command, "--admin", port)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"cannot reach the daemon at 127.0.0.1:{port}" in result.stderr


@pytest.mark.parametrize("reply", [b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello",
                                   b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}",
                                   b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\n{}", b"SSH-2.0"])
def test_another_server_at_the_address_is_not_taken_for_a_healthy_daemon(origin, reply):
    origin.default = raw(reply, close=True)
    for command in "doctor", "stats":
        result = run_cli(command, "--admin", origin.authority)
        assert result.returncode == 1 and "is that keepwarm's admin address?" in result.stderr
