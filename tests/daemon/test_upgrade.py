"""`keepwarm upgrade` outside systemd. test_package.py has it inside."""

import contextlib
import os
import pathlib
import select
import signal
import subprocess

import pytest

from support import BINARY, Gate, echo, respond, run_cli, stays, wait_until
from support.clock import Clock
from support.interception import LocalCa
from support.load import Load
from support.ports import accepts
from support.upgrades import adopt_orphans, follow, upgrade  # noqa: F401
from support.waiting import PATIENCE, in_background

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be another user")


@pytest.fixture
def program(tmp_path):
    """The path that the daemon is started by."""
    (tmp_path / "keepwarm").symlink_to(BINARY)
    return tmp_path / "keepwarm"


@pytest.fixture
def start(keepwarm, program):
    prefix = ["sh", "-c", 'shift; exec "$0" "$@"', program]
    return lambda config=None, **options: keepwarm(config, prefix=prefix, **options)


def install(program, script):
    program.unlink()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


@contextlib.contextmanager
def held_upgrade(proxy, program):
    """The new process has been started, and goes no further until the block ends."""
    gate = program.with_name("gate")
    install(program, f'until [ -e {gate} ]; do sleep 0.02; done; exec {BINARY} "$@"')
    command = in_background(lambda: proxy.cli("upgrade"))
    wait_until(lambda: "upgrading: started" in proxy.log())
    try:
        yield command
    finally:
        gate.touch()
        command.result()


def test_no_request_fails_on_any_listener(start, origin, free_port, tmp_path):
    origin.default = echo()
    own_port, path, control = free_port(), tmp_path / "s", tmp_path / "control"
    proxy = start({"upstreams": [{"match": origin.authority, "listen": [own_port, f"unix:{path}"]}],
                   "shutdown_timeout": "5s"}, env={"KEEPWARM_CONTROL": str(control)})
    descriptors = proxy.descriptors()
    with (Load(proxy.port, origin.url, 1) as first, Load(own_port, origin.url, 1) as second,
          Load(str(path), origin.url, 1) as third):
        old = []
        for _ in range(3):
            old.append(upgrade(proxy))
            for load in (first, second, third):
                load.wait_for_more()
    assert len(origin.requests) == len(first.served + second.served + third.served)
    assert [each.wait(PATIENCE) for each in old] == [0, 0, 0]
    assert run_cli("reload", "--admin", f"unix:{control}").returncode == 0
    proxy.admin("/drain", "POST")
    wait_until(lambda: proxy.descriptors() <= descriptors)
    assert proxy.stop() == 0 and not path.exists() and not control.exists()


def test_old_process_finishes_its_requests_and_tunnels_while_the_new_one_serves(start, origin):
    gate = Gate()
    origin.script(gate.then(respond(201)))
    proxy = start()
    waiting = proxy.start_request("POST", origin.url, body=b"pay")
    wait_until(lambda: origin.requests)
    tunnel = proxy.connect()
    assert tunnel.tunnel(origin.authority).status == 200

    old = upgrade(proxy)
    assert proxy.get(origin).status == 200 and proxy.total()["requests"] == 1
    old.send_signal(signal.SIGTERM)  # as `systemctl stop` does, to both
    wait_until(lambda: "draining" in proxy.log())
    gate.open()
    assert waiting.response().status == 201
    assert tunnel.get("/", headers={"Host": origin.authority}).status == 200
    tunnel.close()
    assert old.wait(PATIENCE) == 0 and "cutting off" not in proxy.log()


def open_tunnel(proxy, origin):
    tunnel = proxy.connect()
    assert tunnel.tunnel(origin.authority).status == 200 and carries(tunnel, origin)
    return tunnel


def carries(tunnel, origin):
    return tunnel.get("/", headers={"Host": origin.authority}).status == 200


def test_nothing_is_cut_off_whatever_its_client_has_yet_to_send(start, origin, tls_origin, ca,
                                                                tmp_path):
    clock, local_ca, gate = Clock(tmp_path), LocalCa(tmp_path / "ca", "127.0.0.1"), Gate()
    proxy = start({"ca": local_ca.section, "upstreams": [
        {"match": tls_origin.authority, "intercept": True, "tls": {"ca_file": ca.file}}],
        "listen": ["127.0.0.1:${PORT}", f"unix:{tmp_path}/s"]}, env=clock.env)
    origin.script(gate.then(respond(201)))
    slow = proxy.start_request("POST", origin.url, body=b"pay")
    gate.wait_for()
    tunnel, idle, before_hello, intercepted = open_tunnel(proxy, origin), *(
        proxy.connect() for _ in range(3))
    silent = proxy.connect(f"{tmp_path}/s")
    assert idle.get(origin).status == 200
    for client in (before_hello, intercepted):
        assert client.tunnel(tls_origin.authority).status == 200
    intercepted.start_tls(local_ca.client_context(), "127.0.0.1")
    assert carries(intercepted, tls_origin)

    old = upgrade(proxy)
    # In steps, each with an event, or the daemon would take the skip for a pause of its own.
    for _ in range(2):
        clock.skip(20)
        assert carries(tunnel, origin)
    assert stays(lambda: old.poll() is None and not idle.has_input(timeout=0), 1.5)

    before_hello.start_tls(local_ca.client_context(), "127.0.0.1")
    inside = {"Host": tls_origin.authority}
    for response in (idle.post(origin), silent.post(origin), intercepted.post("/", headers=inside),
                     before_hello.post("/", headers=inside)):
        assert (response.status, response.header("Connection")) == (200, "close")
    gate.open()
    assert slow.response().status == 201 and carries(tunnel, origin)
    proxy.close_clients()
    assert old.wait(PATIENCE) == 0 and "cutting off" not in proxy.log()


def test_login_keeps_its_connection(start, origin):
    proxy = start()
    client = proxy.connect()
    assert client.get(origin).status == 200
    old = upgrade(proxy)
    for headers in ({"Authorization": "NTLM hello"}, {"Authorization": "NTLM alice"}, {}, {}):
        assert client.get(origin, headers=headers).header("Connection") != "close"
    assert len({id(request.connection) for request in origin.requests[1:]}) == 1
    client.close()
    assert old.wait(PATIENCE) == 0


def two_old_processes(proxy, origin):
    """Each with a tunnel. One between them has already ended."""
    tunnels, old = [open_tunnel(proxy, origin)], [upgrade(proxy)]
    between = os.pidfd_open(upgrade(proxy).pid)
    assert select.select([between], [], [], PATIENCE)[0]
    os.close(between)
    tunnels.append(open_tunnel(proxy, origin))
    return tunnels, [*old, upgrade(proxy)]


@pytest.mark.parametrize("signalled", ["newest", "all"])
def test_stop_drains_the_old_processes_and_waits_for_them(start, origin, signalled):
    proxy = start()
    idle = proxy.connect()
    assert idle.get(origin).status == 200
    tunnels, old = two_old_processes(proxy, origin)
    proxy.process.send_signal(signal.SIGTERM)
    wait_until(lambda: proxy.log().count("draining") == 3)
    for each in old * (signalled == "all"):  # as systemd does
        each.send_signal(signal.SIGTERM)
    assert idle.sock.recv(1) == b""
    assert all(carries(tunnel, origin) for tunnel in tunnels)
    assert proxy.admin("/healthz").status == 503
    proxy.close_clients()
    assert [each.wait(PATIENCE) for each in (*old, proxy.process)] == [0, 0, 0]
    assert "cutting off" not in proxy.log()


@pytest.mark.parametrize("timeout, signals", [("200ms", [signal.SIGTERM]),
                                              ("off", [signal.SIGTERM, signal.SIGINT])])
def test_end_of_a_stop_ends_the_old_processes(start, origin, timeout, signals):
    proxy = start({"shutdown_timeout": timeout})
    _, old = two_old_processes(proxy, origin)
    for number in signals:
        proxy.process.send_signal(number)
    assert [each.wait(PATIENCE) for each in (*old, proxy.process)] == [0, 0, 0]
    assert proxy.log().count("cutting off 1 client") == 2


def test_old_process_stops_when_the_newest_is_killed(start, origin):
    proxy = start({"shutdown_timeout": "200ms"})
    open_tunnel(proxy, origin)
    old = upgrade(proxy)
    proxy.process.kill()
    assert old.wait(PATIENCE) == 0 and proxy.process.wait() == -signal.SIGKILL
    proxy.process = old


def test_old_process_follows_the_rotation_of_its_log(start, origin, tmp_path):
    log = tmp_path / "access.log"
    proxy = start({"log": {"access": str(log)}})
    tunnels, _ = two_old_processes(proxy, origin)
    log.rename(tmp_path / "rotated")
    proxy.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: proxy.log().count("logs reopened") == 3)
    proxy.close_clients()
    wait_until(lambda: log.read_text().count("CONNECT") == len(tunnels))


@pytest.mark.parametrize("when", ["with the upgrade", "later"])
def test_old_process_obeys_a_new_deny(start, origin, when):
    proxy, denied = start(), {"upstreams": [{"match": origin.authority, "deny": True}]}
    tunnel = open_tunnel(proxy, origin)
    proxy.configure({} if when == "later" else denied)
    old = upgrade(proxy)
    if when == "later":
        assert carries(tunnel, origin) and proxy.reload(denied).status == 200
    with pytest.raises(ConnectionResetError):
        tunnel.sock.recv(1)
    assert old.wait(PATIENCE) == 0


def test_old_process_does_not_dial_the_new_one(start, origin, free_port):
    """The new one would take the caller for the daemon's user."""
    proxy, added = start(), free_port()
    clients = [proxy.connect() for _ in range(2)]
    assert [client.get(origin).status for client in clients] == [200, 200]
    proxy.configure({"upstreams": [{"match": origin.authority, "listen": added}]})
    upgrade(proxy)
    wait_until(lambda: "reloaded" in proxy.log())
    for client, port in zip(clients, (proxy.port, added)):
        assert client.get(f"http://127.0.0.1:{port}/").error == "proxy_loop_detected"


def test_open_admin_connection_is_answered_and_then_closed(start, origin):
    proxy = start()
    assert proxy.connect().tunnel(origin.authority).status == 200
    visitor = proxy.connect(proxy.admin_port)
    assert visitor.get("/healthz", headers={"Host": proxy.admin_address}).status == 200
    old = upgrade(proxy)
    response = visitor.get("/healthz", headers={"Host": proxy.admin_address})
    assert (response.status, response.header("Connection")) == (200, "close")
    proxy.close_clients()
    assert old.wait(PATIENCE) == 0


def test_new_process_keeps_the_command_line_and_reads_the_file_anew(start, free_port, tmp_path):
    port, added, dropped, kept = free_port(), free_port(), tmp_path / "a", tmp_path / "b"
    rule = {"match": "a.test", "listen": [f"unix:{dropped}", f"unix:{kept}"]}
    proxy = start({"upstreams": [rule]}, args=["run", "--listen", str(port)])
    proxy.configure({"upstreams": [{**rule, "listen": [added, f"unix:{kept}"]}],
                     "socket_mode": "0600"})
    assert upgrade(proxy).wait(PATIENCE) == 0
    assert accepts(port) and accepts(added) and not accepts(proxy.port)
    assert not dropped.exists() and kept.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("script, reason", [
    ("echo 'libssl.so.9: cannot open' >&2; exit 127", "could not start: libssl.so.9: cannot open"),
    ("exit 0", "exited with status 0 before it was ready"),
    ("kill -KILL $$", "was killed by signal 9"),
    (None, "No such file or directory"),
])
def test_binary_that_cannot_start_leaves_the_old_serving(start, program, origin, script, reason):
    origin.default = echo()
    proxy = start()
    install(program, script)
    if not script:
        program.unlink()
    with Load(proxy.port, origin.url):
        result = proxy.cli("upgrade")
    assert result.returncode == 1 and reason in result.stderr and "still serving" in result.stderr
    assert proxy.stats()["pid"] == proxy.process.pid and proxy.reload().status == 200


def test_file_that_cannot_be_used_leaves_the_old_one_serving(start, origin, tmp_path):
    path, control = tmp_path / "s", tmp_path / "control"
    rule = {"match": origin.authority, "listen": [f"unix:{path}"]}
    proxy = start({"upstreams": [rule]}, env={"KEEPWARM_CONTROL": str(control)})
    for config, reason in [({"defaults": {"ttl": "soon"}}, "keepwarm.yaml:"),
                           ({"log": {"access": "no/such/log"}}, "cannot open the access log"),
                           ({"upstreams": [{**rule, "listen": origin.port}]}, "in use")]:
        proxy.configure(config)
        result = run_cli("upgrade", "--admin", f"unix:{control}")
        assert result.returncode == 1 and reason in result.stderr
        assert proxy.connect(str(path)).get(origin).status == 200
    proxy.close_clients()
    proxy.configure()
    assert upgrade(proxy).wait(PATIENCE) == 0


def test_old_process_serves_while_the_new_one_starts(start, program, origin):
    proxy = start()
    with held_upgrade(proxy, program) as command:
        assert proxy.get(origin).status == 200
        for refused in (proxy.cli("upgrade"), proxy.cli("reload")):
            assert refused.returncode == 1 and "an upgrade is under way" in refused.stderr
    assert command.result().returncode == 0
    assert follow(proxy).wait(PATIENCE) == 0


def test_sighup_during_an_upgrade_that_fails_is_obeyed_afterwards(start, program):
    proxy = start()
    install(program, "trap 'exit 1' HUP; kill -HUP $PPID; sleep 0.2; exit 1")
    proxy.configure({"via": True})
    assert proxy.cli("upgrade").returncode == 1
    wait_until(lambda: proxy.admin_json("/config")["via"])


def test_stop_during_an_upgrade_ends_both_processes(start, program):
    proxy = start()
    with held_upgrade(proxy, program):
        assert proxy.stop() == 0
    wait_until(lambda: not accepts(proxy.port))
    stays(lambda: not accepts(proxy.port))


@pytest.mark.parametrize("evicted", [False, True])
def test_upgrade_goes_on_when_its_caller_has_gone(start, program, evicted):
    proxy, gate = start(), program.with_name("gate")
    install(program, f'until [ -e {gate} ]; do sleep 0.02; done; exec {BINARY} "$@"')
    caller = proxy.connect(proxy.admin_port)
    caller.send_request("POST", "/upgrade", {"Host": proxy.admin_address}, body=b"")
    wait_until(lambda: "upgrading: started" in proxy.log())
    for _ in range(70 * evicted):
        proxy.connect(proxy.admin_port)
    proxy.admin("/healthz")
    proxy.close_clients()
    gate.touch()
    wait_until(lambda: "has taken over" in proxy.log())
    assert follow(proxy).wait(PATIENCE) == 0


def test_request_through_the_proxy_does_not_pass_for_the_daemons_user(proxy):
    assert proxy.post(f"http://{proxy.admin_address}/upgrade", body=b"").status == 403
    tunnel = proxy.connect()
    assert tunnel.tunnel(proxy.admin_address).status == 200
    assert tunnel.post("/upgrade", headers={"Host": proxy.admin_address}, body=b"").status == 403
    assert "upgrading" not in proxy.log()


def test_request_through_the_old_process_does_not_either(start):
    proxy = start()
    begun = proxy.connect().send(f"POST http://{proxy.admin_address}/upgrade HTTP/1.1\r\n")
    wait_until(lambda: proxy.stats()["clients"] == 1)
    old = upgrade(proxy)
    assert begun.send(f"Host: {proxy.admin_address}\r\n\r\n").response().status == 502
    begun.close()
    assert old.wait(PATIENCE) == 0 and proxy.log().count("upgrading") == 1


@needs_root
def test_another_user_may_not_upgrade(proxy):
    result = subprocess.run(["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", "-d", "",
                             f"http://{proxy.admin_address}/upgrade"],
                            user=NOBODY, capture_output=True, text=True)
    assert result.stdout.endswith("403") and "only root" in result.stdout


def stop_child_of(process):
    children = pathlib.Path(f"/proc/{process.pid}/task/{process.pid}/children")
    os.kill(int(children.read_text()), signal.SIGTERM)
    assert process.wait(PATIENCE) == 0


@needs_root
@pytest.mark.parametrize("init", [None, "tini"])
def test_first_process_of_a_container_refuses(keepwarm, tmp_path, init):
    prefix = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if init:
        (tmp_path / init).symlink_to("/usr/bin/timeout")  # which also waits for one child
        prefix += [tmp_path / init, "--foreground", "--preserve-status", "60"]
    proxy = keepwarm(prefix=prefix)
    result = proxy.cli("upgrade")
    assert result.returncode == 1 and "container's first process" in result.stderr
    assert proxy.stats()["pid"] == (2 if init else 1)
    stop_child_of(proxy.process)


@needs_root
def test_first_process_of_a_container_that_shares_process_ids_refuses(keepwarm, cleanup):
    pod = cleanup.enter_context(subprocess.Popen(
        ["unshare", "--pid", "--fork", "--kill-child", "sh", "-c", "echo; exec cat"],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    pod.stdout.readline()
    proxy = keepwarm(prefix=["nsenter", f"--pid=/proc/{pod.pid}/ns/pid_for_children",
                             "unshare", "--mount-proc"])
    assert "container's first process" in proxy.cli("upgrade").stderr and proxy.stats()["pid"] > 1
    stop_child_of(proxy.process)


def test_service_that_systemd_could_not_follow_refuses(keepwarm):
    proxy = keepwarm(prefix=["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$0" "$@"'])
    assert "Type=notify" in proxy.cli("upgrade").stderr


def test_configuration_from_a_pipe_refuses(keepwarm):
    proxy = keepwarm(prefix=["bash", "-c", 'exec "$0" -c <(cat "$2")'])
    assert "can't be read again" in proxy.cli("upgrade").stderr
