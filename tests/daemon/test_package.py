"""The Debian package: what it holds, unpacked elsewhere, and installed under a real systemd."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest

from support import Client, echo, wait_until
from support.daemon import environment
from support.load import Load
from support.package import ADMIN_PORT, PROXY_PORT, UNITS, edit, run
from support.ports import accepts

pytestmark = pytest.mark.timeout(400)


def override(machine, setting):
    machine.run(f"""cd /etc/systemd/system/keepwarm.service.d
                    printf '[Service]\\n{setting}\\n' >test.conf; systemctl daemon-reload""")


def get(url):
    with Client(PROXY_PORT) as client:
        return client.get(url)


def test_package_is_clean_and_hardened(deb, unpacked):
    run("lintian", "--fail-on", "error,warning", deb)
    binary = unpacked / "usr/bin/keepwarm"
    elf = run("readelf", "--wide", "--dynamic", "--program-headers", "--dyn-syms", binary)
    for mark in ("GNU_RELRO", "NOW PIE", "__stack_chk_fail", "printf_chk"):
        assert mark in elf
    assert run(binary, "--version").split()[1] == run("dpkg-deb", "-f", deb, "Version").strip()

    assert "## 0.1.0" in (unpacked / "usr/share/doc/keepwarm/CHANGELOG.md").read_text()

    [service] = unpacked.glob("**/keepwarm.service")
    report = run("systemd-analyze", "security", "--offline=true", service)
    assert float(re.search(r"Overall exposure level.*: (\d+\.\d)", report)[1]) < 2


def test_unpacked_package_does_the_main_job(unpacked, tls_origin, ca, free_port, tmp_path):
    port, config = free_port(), tmp_path / "keepwarm.yaml"
    binary = unpacked / "usr/bin/keepwarm"
    run(binary, "check", "-c", unpacked / "etc/keepwarm/keepwarm.yaml")
    config.write_text(json.dumps({"listen": port, "admin": "off", "upstreams": [
        {"match": tls_origin.authority, "scheme": "https", "tls": {"ca_file": ca.file}}]}))
    with subprocess.Popen([binary, "-c", config], cwd="/", env={}) as daemon:
        try:
            wait_until(lambda: accepts(port))
            for _ in range(10):
                assert run("curl", "-sS", "-d", "pay", f"http://{tls_origin.authority}/",
                           env=environment({"http_proxy": f"http://127.0.0.1:{port}"})) == "ok"
        finally:
            daemon.terminate()
    assert (tls_origin.opened, daemon.returncode) == (1, 0)


def test_service_starts_reloads_restarts_under_load_and_stops(machine, origin):
    origin.default = echo()
    machine.run(f"systemd-analyze verify --recursive-errors=no --man=no {UNITS}")
    assert machine.run(f"systemctl is-enabled {UNITS}").stdout.split() == ["enabled"] * 3
    status = machine.run(f"cat /proc/{machine.show('MainPID')}/status").stdout
    assert re.search(r"Uid:\s+(\d+)", status)[1] == machine.run("id -u keepwarm").stdout.strip()
    assert machine.log().count("(from systemd)") == 2
    # A kernel that has a FIPS flag shows it in this folder.
    machine.run(f"test -d /proc/{machine.show('MainPID')}/root/proc/sys/kernel")

    with Load(PROXY_PORT, origin.url) as load:
        edit(machine, {"defaults": {"ttl": "soon"}})
        assert machine.run("systemctl reload keepwarm", check=False).returncode != 0
        assert "keepwarm.yaml:1:22: " in machine.log()
        edit(machine, {"defaults": {"max_per_route": 7}, "admin": "off"})
        machine.run("systemctl reload keepwarm")
        edit(machine, {"defaults": {"max_per_route": 7}})
        machine.run("systemctl reload keepwarm")
        assert json.loads(machine.run("keepwarm stats --json").stdout)["routes"][0]["max"] == 7
        assert re.search(r"requests [1-9]", machine.show("StatusText"))
        for _ in range(6):
            machine.run("systemctl restart keepwarm")
            load.wait_for_more()
    assert sorted(request.text for request in origin.requests) == sorted(load.served)
    assert machine.show("NRestarts") == "0"
    with Client(ADMIN_PORT) as admin:
        assert sum(json.loads(admin.get("/history").text)["total"]["requests"]) == len(load.served)
    machine.run("test -s /var/lib/keepwarm-state/state.jsonl; keepwarm env")
    assert machine.run("stat -c %U /var/lib/keepwarm").stdout == "root\n"

    machine.run(f"systemctl stop {UNITS}")
    assert (machine.show("Result"), machine.show("ExecMainStatus")) == ("success", "0")
    assert not accepts(PROXY_PORT) and not accepts(ADMIN_PORT)
    machine.run("dpkg --purge --no-triggers keepwarm; test ! -e /etc/keepwarm")
    assert machine.run("find /var/lib -maxdepth 2 -name keepwarm-state").stdout == ""


def test_restart_with_a_bad_file_hangs_up_on_clients_until_it_is_mended(machine, origin):
    # Faster than the unit's own pace, to pass systemd's default limits on starts.
    override(machine, "RestartSec=1ms")
    edit(machine, {"defaults": {"ttl": "soon"}})
    assert machine.run("systemctl restart keepwarm", check=False).returncode != 0
    for _ in range(25):
        with Client(PROXY_PORT) as client, contextlib.suppress(ConnectionResetError):
            # With nothing sent, the kernel would hold the connection back for a second.
            assert client.send("GET").sock.recv(1) == b""
    edit(machine, {})
    wait_until(lambda: machine.show("ActiveState") == "active")
    machine.run("systemctl start keepwarm")
    assert machine.run(f"systemctl is-active {UNITS}").stdout.split() == ["active"] * 3
    assert get(origin.url).status == 200


def test_package_upgrade_hands_over_under_load_and_systemd_follows(machine, origin):
    def install():
        result = machine.run("rm -f /usr/sbin/policy-rc.d; dpkg -i --no-triggers /run/test/*.deb")
        load.wait_for_more()
        return result.stdout + result.stderr

    origin.default = echo()
    override(machine, "WatchdogSec=4s")
    machine.run("systemctl restart keepwarm")
    first, invocation = machine.show("MainPID"), machine.show("InvocationID")
    with Load(PROXY_PORT, origin.url) as load, Client(PROXY_PORT) as tunnel:
        assert tunnel.tunnel(origin.authority).status == 200
        machine.run("echo 'upstreams: 1' >/etc/keepwarm/conf.d/team.yaml")
        assert "conf.d/team.yaml:1:12: " in install() and machine.show("MainPID") == first

        machine.run("echo 'upstreams: [{match: a.test}]' >/etc/keepwarm/conf.d/team.yaml")
        second = re.search(r"process (\d+) has taken over", install())[1]
        assert machine.show("MainPID") == second != first
        assert machine.run(f"readlink /proc/{second}/exe").stdout == "/usr/bin/keepwarm\n"
        assert tunnel.post("/", headers={"Host": origin.authority}).text == "data"

        machine.run("setpriv --reuid keepwarm --regid keepwarm --clear-groups keepwarm upgrade")
        third = str(json.loads(machine.run("keepwarm stats --json").stdout)["pid"])
        assert machine.show("MainPID") == third != second
    wait_until(lambda: machine.run(f"test -e /proc/{first}", check=False).returncode != 0)
    pinged = machine.show("WatchdogTimestampMonotonic")
    wait_until(lambda: machine.show("WatchdogTimestampMonotonic") != pinged)
    machine.run("systemctl reload keepwarm")
    assert (machine.show("ActiveState"), machine.show("InvocationID")) == ("active", invocation)
    assert len(origin.requests) == len(load.served) + 1

    machine.run(f"kill -KILL {third}")
    wait_until(lambda: machine.show("NRestarts") == "1")
    assert get(origin.url).status == 200


def test_restart_and_crash_end_an_old_process(machine, origin):
    def upgrade_under(tunnel):
        old = machine.show("MainPID")
        assert tunnel.tunnel(origin.authority).status == 200
        assert tunnel.get("/", headers={"Host": origin.authority}).status == 200
        machine.run("keepwarm upgrade")
        return old

    with Client(PROXY_PORT) as tunnel:
        old = upgrade_under(tunnel)
        edit(machine, {"shutdown_timeout": "200ms"})
        machine.run("systemctl restart --no-block keepwarm")
        wait_until(lambda: machine.log().count("draining") == 2)
        assert tunnel.get("/", headers={"Host": origin.authority}).status == 200
    wait_until(lambda: machine.show("ActiveState") == "active")
    machine.run(f"test ! -e /proc/{old}")
    assert "cutting off" not in machine.log() and machine.show("NRestarts") == "0"

    with Client(PROXY_PORT) as tunnel:
        old = upgrade_under(tunnel)
        machine.run(f"kill -KILL {machine.show('MainPID')}")
        wait_until(lambda: machine.show("NRestarts") == "1")
    machine.run(f"test ! -e /proc/{old}")
    assert get(origin.url).status == 200


def test_sandbox_allows_keys_logs_and_socket_groups(machine, make_origin, ca, dns):
    def install_keys(name):
        for source, target in zip((*ca.issue(name), ca.file), ("app.pem", "app.key", "ca.pem")):
            shutil.copy(source, machine.folder / target)
        machine.run("cd /run/test; install -m 640 -g keepwarm app.* ca.pem /etc/keepwarm")

    def presented():
        assert get(f"https://bank.example.test:{bank.port}/").status == 200
        return bank.requests[-1].connection.client_certificate["subjectAltName"][0][1]

    bank = make_origin(tls=ca.server_context(require_client_cert=True))
    dns.set("bank.example.test", "127.0.0.1")
    tls = {"ca_file": "ca.pem", "cert_file": "app.pem", "key_file": "app.key"}
    config = {"listen": [PROXY_PORT, "unix:/run/keepwarm/proxy.sock"], "socket_group": "www-data",
              "log": {"access": "/var/log/keepwarm/access.log"}, "defaults": {"tls": tls},
              "dns": {"servers": [dns.address]}}
    install_keys("first.test")
    edit(machine, config)
    machine.run("""printf '[Service]\\nSupplementaryGroups=www-data\\n%s\\n' \\
                       LoadCredential=key:/etc/keepwarm/app.key \\
                       >/etc/systemd/system/keepwarm.service.d/local.conf
                   systemctl daemon-reload; systemctl restart keepwarm""")
    assert presented() == "first.test"
    assert machine.run("stat -c %G:%a /run/keepwarm/proxy.sock").stdout == "www-data:660\n"
    assert "bank.example.test" in machine.run("cat /var/log/keepwarm/access.log").stdout

    install_keys("second.test")
    machine.run("systemctl reload keepwarm")
    assert presented() == "second.test"

    machine.run("chmod 600 /etc/keepwarm/app.key")
    assert "app.key: Permission denied" in machine.run("keepwarm reload", check=False).stderr
    tls["key_file"] = "${CREDENTIALS_DIRECTORY}/key"
    edit(machine, config)
    machine.run("systemctl restart keepwarm")
    assert presented() == "second.test"
