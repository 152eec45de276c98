"""`users` on a rule, and `user` and `unit` in the access log and /connections."""

import json
import os
import socket
import subprocess
import tempfile

import pytest

from support import Client, Gate, format_request, respond, run_cli, sequence, wait_until
from support.interception import LocalCa
from support.users import NAMELESS, NOBODY, WWW_DATA, as_user, needs_root

pytestmark = needs_root

SLOW_NAMES = """
#include <unistd.h>
int getpwuid_r(void) { pause(); return 0; }
"""


def connect_as(user, proxy, address=None):
    with as_user(user):
        return proxy.connect(address)


def lines_of(log, count):
    wait_until(lambda: log.read_text().count("\n") >= count)
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_others_get_403_by_request_connect_and_own_port(keepwarm, origin, free_port):
    def statuses(user):
        return [connect_as(user, proxy).get(origin).status,
                connect_as(user, proxy).tunnel(origin.authority).status,
                connect_as(user, proxy, port).get("/", headers={"Host": "a"}).status,
                connect_as(user, proxy, ("::1", port)).get("/", headers={"Host": "a"}).status]

    port = free_port()
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "users": ["www-data", NAMELESS],
                                     "listen": [port, f"[::1]:{port}"]}]})
    assert statuses(NOBODY) == statuses(0) == [403] * 4
    assert origin.opened == 0 and proxy.total()["errors"]["http_request_denied"] == 8
    assert f"user {NOBODY}" in proxy.log()
    assert statuses(WWW_DATA) == statuses(NAMELESS) == [200] * 4


def test_others_get_403_inside_tls_on_an_own_port(keepwarm, tls_origin, ca, free_port, tmp_path):
    port, local_ca = free_port(), LocalCa(tmp_path, "127.0.0.1")
    proxy = keepwarm({"ca": local_ca.section, "upstreams": [
        {"match": tls_origin.authority, "users": "www-data", "listen": port, "intercept": True,
         "tls": {"ca_file": ca.file}}]})
    clients = [connect_as(user, proxy, port).start_tls(local_ca.client_context(), "127.0.0.1")
               for user in (WWW_DATA, NOBODY)]
    host = {"Host": tls_origin.authority}
    assert [client.get("/", headers=host).status for client in clients] == [200, 403]


def test_rule_inherits_the_defaults_and_any_lifts_them(keepwarm, origin, make_origin):
    public = make_origin()
    proxy = keepwarm({"defaults": {"users": ["www-data"]},
                      "upstreams": [{"match": public.authority, "users": "any"}]})
    assert [connect_as(NOBODY, proxy).get(to).status for to in (origin, public)] == [403, 200]


def test_reload_reaches_a_client_that_is_connected(proxy, origin):
    clients = [connect_as(user, proxy) for user in (WWW_DATA, NOBODY)]
    assert [client.get(origin).status for client in clients] == [200, 200]
    assert proxy.reload({"defaults": {"users": ["www-data"]}}).status == 200
    assert [client.get(origin).status for client in clients] == [200, 403]


def test_ipv4_client_with_an_ipv6_socket_is_known(keepwarm, origin):
    proxy = keepwarm({"defaults": {"users": ["www-data"]}})
    assert connect_as(WWW_DATA, proxy, ("::ffff:127.0.0.1", proxy.port)).get(origin).status == 200


def test_app_that_has_closed_is_not_taken_for_root(keepwarm, origin):
    proxy = keepwarm({"defaults": {"users": ["root"]}})
    with proxy.paused():
        connect_as(NOBODY, proxy).send_request("GET", origin).close()
    wait_until(lambda: "cannot be known" in proxy.log())
    assert origin.opened == 0 and proxy.route(origin)["errors"]["http_request_denied"] == 1


def test_other_host_is_not_taken_for_the_listener_on_its_port(two_hosts, keepwarm, origin):
    proxy = keepwarm({"listen": "0.0.0.0:3180", "allow": "0.0.0.0/0",
                      "upstreams": [{"match": origin.authority, "users": ["root"]}]})
    with socket.create_server(("0.0.0.0", 22)), two_hosts.on_other_host():
        with socket.create_connection((two_hosts.THIS, 3180), source_address=("", 22)) as sock:
            sock.sendall(format_request("GET", origin))
            assert sock.recv(12) == b"HTTP/1.1 403"
    assert proxy.connect((two_hosts.THIS, 3180)).get(origin).status == 200


def test_unix_socket_knows_an_app_that_has_closed(keepwarm, origin, cleanup):
    folder = cleanup.enter_context(tempfile.TemporaryDirectory())
    os.chmod(folder, 0o755)
    path = f"{folder}/proxy.sock"
    proxy = keepwarm({"listen": f"unix:{path}", "socket_mode": "0666",
                      "defaults": {"users": ["root"], "abandoned_writes": "send"}})
    assert subprocess.check_output(["curl", "-qs", "--unix-socket", path, origin.url], text=True,
                                   user=NOBODY, env={}).endswith("(users)\n")
    with proxy.paused(), Client(path) as client:
        client.send_request("POST", origin, body=b"pay")
    wait_until(lambda: origin.requests)


def test_access_log_and_connections_name_the_user(keepwarm, origin, tmp_path):
    def holders():
        rows = proxy.admin_json("/connections")["connections"]
        return [(row["user"], row["unit"]) for row in rows]

    log, gate = tmp_path / "access.log", Gate()
    proxy = keepwarm({"log": {"access": log}})
    origin.script(sequence(gate, respond()))
    client = connect_as(WWW_DATA, proxy).send_request("GET", origin)
    gate.wait_for()
    wait_until(lambda: holders()[0][0] == "www-data")
    gate.open()
    assert client.response().status == connect_as(NAMELESS, proxy).get(origin).status == 200
    assert [line["user"] for line in lines_of(log, 2)] == ["www-data", str(NAMELESS)]
    assert holders() == [(None, None)]


def test_user_database_that_hangs_holds_nothing_up(keepwarm, origin, tmp_path):
    log, library = tmp_path / "access.log", tmp_path / "slow.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=SLOW_NAMES,
                   text=True, check=True)
    proxy = keepwarm({"log": {"access": log}, "defaults": {"users": [WWW_DATA]}},
                     env={"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"})
    assert [connect_as(WWW_DATA, proxy).get(origin).status for _ in range(3)] == [200] * 3
    assert [line["user"] for line in lines_of(log, 3)] == [str(WWW_DATA)] * 3


@pytest.mark.parametrize("text, cause", [
    ("defaults: {users: [no-such-user]}", "there is no user"),
    ("defaults: {users: 'root, nobody'}", "a list is written"),
    ("defaults: {users: all}", "the word for everybody is any"),
    ("defaults: {users: off}", "write any"),
])
def test_mistake_in_the_list_is_named(tmp_path, text, cause):
    (tmp_path / "keepwarm.yaml").write_text(text)
    result = run_cli("check", "-c", tmp_path / "keepwarm.yaml")
    assert result.returncode == 1 and cause in result.stderr
