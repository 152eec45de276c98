"""The Debian package: what it holds, unpacked elsewhere, and installed under a real systemd."""

import contextlib
import fcntl
import json
import re
import shutil
import subprocess

import pytest

from support import ROOT, Client, echo, wait_until
from support.daemon import environment
from support.load import Load
from support.machine import Machine
from support.ports import accepts

pytestmark = [
    pytest.mark.timeout(400),
    pytest.mark.skipif(not shutil.which("dh"), reason="building the package needs debhelper"),
]

PROXY_PORT, ADMIN_PORT = 3180, 3181
UNITS = "keepwarm.socket keepwarm-admin.socket keepwarm.service"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def build_package(folder):
    source = folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns("build", "build-*", ".*"))
    run("dpkg-buildpackage", "--build=binary", "--no-sign", "--no-pre-clean", "--check-builddeps",
        cwd=source, env=environment({"DEB_BUILD_OPTIONS": "noautodbgsym"}))
    shutil.rmtree(source)
    run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "unpacked")


@pytest.fixture(scope="session")
def deb(tmp_path_factory, worker_id):
    """Built once for all workers, from a copy of the tree that is then removed."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "package"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "unpacked").exists():
            build_package(folder)
    return next(folder.glob("*.deb"))


@pytest.fixture
def unpacked(deb):
    return deb.parent / "unpacked"


@pytest.fixture
def machine(two_hosts, deb, tmp_path):
    """A machine where the package is installed and running."""
    shutil.copy(deb, tmp_path / "keepwarm.deb")
    with contextlib.closing(Machine(tmp_path)) as machine:
        machine.wait_for_boot()
        machine.run("dpkg --install --no-triggers /run/test/keepwarm.deb")
        # In a container, policy-rc.d keeps a package from starting its service.
        machine.run(f"systemctl start {UNITS}")
        yield machine


def edit(machine, config):
    (machine.folder / "edited").write_text(json.dumps(config))
    machine.run("cat /run/test/edited >/etc/keepwarm/keepwarm.yaml")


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

    [service] = unpacked.glob("**/keepwarm.service")
    report = run("systemd-analyze", "security", "--offline=true", service)
    assert float(re.search(r"Overall exposure level.*: (\d+\.\d)", report)[1]) < 2

    restarts = re.findall(r"_dh_action=restart.*?\$_dh_action (.*?) >",
                          run("dpkg-deb", "--info", deb, "postinst"), re.DOTALL)
    assert restarts == ["'keepwarm.service'"], "an upgrade must leave the sockets open"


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

    machine.run(f"systemctl stop {UNITS}")
    assert (machine.show("Result"), machine.show("ExecMainStatus")) == ("success", "0")
    assert not accepts(PROXY_PORT) and not accepts(ADMIN_PORT)
    machine.run("dpkg --purge --no-triggers keepwarm; test ! -e /etc/keepwarm")


def test_restart_with_a_bad_file_refuses_clients_until_the_units_are_reset(machine, origin):
    edit(machine, {"defaults": {"ttl": "soon"}})
    assert machine.run("systemctl restart keepwarm", check=False).returncode != 0
    wait_until(lambda: not accepts(PROXY_PORT) and machine.show("ActiveState") == "failed")
    edit(machine, {})
    machine.run(f"systemctl reset-failed 'keepwarm*'; systemctl start {UNITS}")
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
