"""The command line, and what the daemon does and says as it starts."""

import os
import pathlib
import re
import socket
import stat

import pytest

from support import run_cli, wait_until
from support.ports import accepts, has_ipv6_loopback


@pytest.fixture
def fails_to_start(tmp_path, free_port):
    """Runs the daemon on a file that it must refuse, and returns what it said."""
    def run(text, *args):
        file = tmp_path / "keepwarm.yaml"
        file.write_text(text + "".join(f"\n{key}: {free_port()}" for key in ("listen", "admin")
                                       if f"{key}:" not in text))
        result = run_cli("-c", file, *args)
        assert result.returncode == 1, result.stderr
        return result.stderr
    return run


def test_help_and_version():
    assert re.findall(r"^(\S+) \d+\.\d+\S*$", run_cli("--version").stdout, re.MULTILINE) == [
        "keepwarm", "OpenSSL", "c-ares", "nghttp2", "libevent", "libyaml", "jansson"]
    commands = re.findall(r"^  (\w+)  ", run_cli("--help").stdout, re.MULTILINE)
    assert {"check", "stats", "reload", "doctor", "probe", "exec", "env", "ca"} <= set(commands)
    for command in commands:
        result = run_cli(command, "--help")
        assert result.returncode == 0 and result.stdout.startswith(f"Usage: keepwarm {command}")


@pytest.mark.parametrize("args, cause", [
    (["--bogus"], "unknown option '--bogus'"),
    (["statz"], "unknown command 'statz'"),
    (["keepwarm.yaml"], "-c keepwarm.yaml"),
    (["-c"], "--config needs a value"),
    (["--listen", "70000"], "--listen: port 70000"),
    (["--admin", "nowhere"], "--admin: "),
    (["--log-level", "loud"], "--log-level: "),
])
def test_wrong_usage_exits_2(args, cause):
    result = run_cli(*args)
    assert result.returncode == 2 and cause in result.stderr


def test_the_log_level_option_takes_every_spelling_that_the_file_does(keepwarm):
    assert keepwarm(args=["--log-level", "warning"]).log() == ""


def test_options_override_the_file_after_a_reload_too(keepwarm, origin, free_port):
    first, second = free_port(), free_port()
    proxy = keepwarm(args=["--listen", str(first), f"--listen=127.0.0.1:{second}",
                           "--log-level", "ERROR"])
    assert proxy.reload().status == 200
    assert [proxy.connect(port).get(origin).status for port in (first, second)] == [200, 200]
    assert not accepts(proxy.port)
    assert proxy.log() == ""


def test_bad_file_is_reported_with_its_place(fails_to_start, tmp_path):
    assert fails_to_start("via: maybe").startswith(f"{tmp_path}/keepwarm.yaml:1:6: ")


@pytest.mark.parametrize("text", ["listen: {}", "admin: {}",
                                  "upstreams: [{{match: a.test, 'listen': {}}}]"])
def test_port_in_use_is_named(fails_to_start, origin, text):
    assert f"{origin.authority}: Address already in use" in fails_to_start(text.format(origin.port))


def test_unreadable_key_is_named(fails_to_start, ca, tmp_path):
    said = fails_to_start(f"defaults: {{tls: {{cert_file: {ca.issue()[0]}, key_file: gone.key}}}}")
    assert f"{tmp_path}/gone.key" in said and "No such file" in said


def test_access_log_that_cannot_be_opened_is_named(fails_to_start, tmp_path):
    assert f"access log {tmp_path}/no/a.log: No such" in fails_to_start("log: {access: no/a.log}")


def test_failed_start_leaves_no_socket_file(fails_to_start, origin, tmp_path):
    fails_to_start(f"listen: ['unix:proxy.sock', {origin.port}]")
    assert not (tmp_path / "proxy.sock").exists()


def test_stale_socket_file_is_replaced_and_removed_at_exit(keepwarm, origin, tmp_path):
    path = tmp_path / "proxy.sock"
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    proxy = keepwarm({"listen": f"unix:{path}", "socket_mode": "0640"})
    assert proxy.connect(path).get(origin).status == 200
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert proxy.stop() == 0 and not path.exists()


def test_live_socket_and_ordinary_file_are_left_alone(keepwarm, fails_to_start, origin, tmp_path):
    proxy = keepwarm({"listen": f"unix:{tmp_path}/live"})
    (tmp_path / "notes").write_text("mine")
    for name in ("live", "notes"):
        assert f"unix:{tmp_path}/{name}: Address already" in fails_to_start(f"listen: unix:{name}")
    assert proxy.connect(tmp_path / "live").get(origin).status == 200
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.skipif(not has_ipv6_loopback(), reason="this host has no IPv6 loopback")
def test_both_families_can_share_a_port(keepwarm, origin, free_port):
    port = free_port()
    proxy = keepwarm({"listen": [port, f"[::1]:{port}"]})
    for host in ("127.0.0.1", "::1"):
        assert proxy.connect((host, port)).get(origin).status == 200


def test_soft_descriptor_limit_is_raised(keepwarm):
    proxy = keepwarm({"limits": {"max_clients": 100}}, prefix=["prlimit", "--nofile=32:1000"])
    limits = pathlib.Path(f"/proc/{proxy.process.pid}/limits").read_text()
    assert re.search(r"Max open files +1000 +1000", limits)
    assert "max_clients" not in proxy.log()


@pytest.mark.parametrize("limit", [20, 64, 1024])
def test_low_hard_limit_lowers_max_clients_and_says_so_once(keepwarm, origin, limit):
    proxy = keepwarm(prefix=["prlimit", f"--nofile={limit}"])
    assert proxy.get(origin).status == 200
    assert proxy.reload().status == 200
    [cap] = re.findall(rf"warn: max_clients is lowered to (\d+), .* is {limit};", proxy.log())
    assert 1 <= int(cap) <= limit / 2


def test_closed_standard_streams_never_become_sockets(keepwarm, origin):
    proxy = keepwarm(prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    assert proxy.get(origin).status == 200
    assert {os.readlink(f"/proc/{proxy.process.pid}/fd/{fd}") for fd in range(3)} == {"/dev/null"}


def test_log_reader_that_has_gone_is_survived(keepwarm, origin):
    reader, writer = os.pipe()
    os.close(reader)
    proxy = keepwarm({"log": {"access": "stderr"}}, stderr=writer)
    os.close(writer)
    assert [proxy.get(origin).status for _ in range(2)] == [200, 200]


def test_access_log_fifo_needs_no_reader(keepwarm, origin, tmp_path):
    fifo = tmp_path / "access"
    os.mkfifo(fifo)
    proxy = keepwarm({"log": {"access": fifo}})
    assert proxy.reload({"log": {"access": fifo}}).status == 200
    assert proxy.get(origin).status == 200
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert origin.route.encode() in wait_until(reader.read)


def test_warnings_about_the_file_are_logged(keepwarm):
    proxy = keepwarm({"upstreams": [{"match": "*"}, {"match": "hidden.test"}]})
    wait_until(lambda: re.search(r"warn: .*keepwarm.yaml:\d+:\d+: ", proxy.log()))
