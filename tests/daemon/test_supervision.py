"""The protocols of a service manager, with the test in its place."""

import os
import re
import resource
import socket
import stat
import sys

import pytest

from support import PATIENCE, run_cli, wait_until
from support.ports import accepts

# Does for a command what systemd does: the sockets become descriptors 3 and up.
ACTIVATE = """
import fcntl, os, sys
passed = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 100) for fd in sys.argv[1].split()]
for fd in sys.argv[1].split():
    os.close(int(fd))
for place, fd in enumerate(passed, 3):
    os.dup2(fd, place)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(passed)))
os.execv(sys.argv[2], sys.argv[2:])
"""


def passing(*sockets):
    fds = [sock.fileno() for sock in sockets]
    return {"prefix": [sys.executable, "-c", ACTIVATE, " ".join(map(str, fds))], "pass_fds": fds}


@pytest.fixture
def listening(cleanup):
    """listening() is a socket on a free port, and listening(path) a unix one."""
    def listen(path=None):
        sock = (socket.create_server(str(path), family=socket.AF_UNIX) if path
                else socket.create_server(("127.0.0.1", 0)))
        return cleanup.enter_context(sock)
    return listen


def port_of(sock):
    return sock.getsockname()[1]


class Manager:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        self.socket.settimeout(PATIENCE)
        self.env = {"NOTIFY_SOCKET": str(path)}

    def next(self):
        return dict(line.split("=", 1) for line in self.socket.recv(4096).decode().splitlines())

    def next_with(self, key):
        return wait_until(lambda: (message := self.next()).get(key) and message)


@pytest.fixture
def manager(tmp_path):
    manager = Manager(tmp_path / "notify")
    yield manager
    manager.socket.close()


def test_each_change_of_state_is_announced(keepwarm, manager, origin):
    proxy = keepwarm(env=manager.env)
    assert manager.next()["READY"] == "1"
    proxy.get(origin)
    for config, remark in (("via: maybe", "The last reload was refused. "), (None, "")):
        proxy.reload(config)
        assert int(manager.next_with("RELOADING")["MONOTONIC_USEC"]) > 0
        assert re.fullmatch(remark + r"Clients \d; leased 0, available 1, pending 0; "
                            "requests 1, opened 1, reused 0", manager.next_with("READY")["STATUS"])
    assert proxy.stop() == 0
    assert int(manager.next_with("STOPPING")["EXTEND_TIMEOUT_USEC"]) > 30e6


def test_failed_start_is_never_called_ready(manager, origin):
    result = run_cli("-c", "/dev/null", "--listen", origin.port, "--admin", "off", env=manager.env)
    assert result.returncode == 1
    manager.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.next()


def test_watchdog_is_fed_even_with_no_descriptor_left(keepwarm, manager, origin):
    proxy = keepwarm(env={**manager.env, "WATCHDOG_USEC": "200000"})
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    nearly_full = (proxy.descriptors() + 2, limits[1])
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, nearly_full)
    for _ in range(8):
        proxy.connect().send(b"GET ")
    wait_until(lambda: "descriptors" in proxy.log() and manager.next())
    wait_until(lambda: not manager.next()["STATUS"].startswith("Clients 0"))
    assert [manager.next().get("WATCHDOG") for _ in range(15)] == ["1"] * 15
    proxy.close_clients()
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, limits)
    manager.socket.close()


def test_journal_gets_priorities_in_place_of_timestamps(keepwarm, tmp_path):
    with open(tmp_path / "journal", "w") as journal:
        file = os.fstat(journal.fileno())
        env = {"JOURNAL_STREAM": f"{file.st_dev}:{file.st_ino}"}
        keepwarm(env=env, stderr=journal).reload("via: maybe")
    wait_until(lambda: "\n<3>reload refused" in (tmp_path / "journal").read_text())
    assert re.match(r"\d{4}-", wait_until(keepwarm(env=env).log))


def test_control_socket_reloads_with_admin_off(keepwarm, tmp_path):
    control = tmp_path / "control.sock"
    proxy = keepwarm(env={"KEEPWARM_CONTROL": str(control)})
    assert stat.S_IMODE(control.stat().st_mode) == 0o600
    for config in ({"admin": "off"}, None):
        proxy.configure(config)
        assert run_cli("reload", "--admin", f"unix:{control}").returncode == 0
        assert accepts(proxy.admin_port) == (config is None)
    assert proxy.stop() == 0 and not control.exists()


def test_sockets_are_matched_by_address_and_the_rest_bound(keepwarm, listening, origin, free_port,
                                                           tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    general, dedicated, unix = listening(), listening(), listening(tmp_path / "s")
    bound = free_port()
    proxy = keepwarm({"listen": [bound, f"unix:{tmp_path}/link/s", port_of(general)],
                      "upstreams": [{"match": origin.authority, "listen": port_of(dedicated)}]},
                     **passing(dedicated, general, unix))
    for address in (bound, port_of(general), tmp_path / "s"):
        assert proxy.connect(address).get(origin).status == 200
    assert proxy.connect(port_of(dedicated)).get("/", headers={"Host": "app"}).status == 200
    assert proxy.stop() == 0 and (tmp_path / "s").exists()


def test_client_between_two_processes_is_served_by_the_second(keepwarm, listening, origin):
    held = listening()
    first = keepwarm({"listen": port_of(held)}, **passing(held))
    assert first.stop() == 0
    client = first.connect(port_of(held)).send_request("POST", origin, body=b"pay")
    keepwarm({"listen": port_of(held)}, **passing(held))
    assert client.response().status == 200


def test_unlisted_socket_turns_clients_away_until_it_is_listed(keepwarm, listening, origin):
    held = listening()
    proxy = keepwarm(**passing(held))
    for _ in range(2):
        assert proxy.connect(port_of(held)).send_request("GET", origin).is_closed_by_peer()
        assert proxy.reload({"listen": port_of(held)}).status == 200
        assert proxy.connect(port_of(held)).get(origin).status == 200
        assert proxy.reload().status == 200
    assert f"systemd listens on 127.0.0.1:{port_of(held)}" in proxy.log()


def test_clash_with_a_socket_unit_is_explained(keepwarm, listening):
    held = listening()
    proxy = keepwarm({"listen": port_of(held)}, **passing(held))
    response = proxy.reload({"listen": f"0.0.0.0:{port_of(held)}"})
    assert response.status == 400 and f"systemd holds 127.0.0.1:{port_of(held)}" in response.text


def test_descriptor_that_does_not_listen_is_ignored(keepwarm, origin):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        proxy = keepwarm(**passing(datagrams))
    assert proxy.get(origin).status == 200
    assert "ignoring descriptor 3" in proxy.log()
