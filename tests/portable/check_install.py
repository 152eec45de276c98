"""The tarball's install script under a real systemd. `scripts/test-systems tarball` runs this."""

import contextlib
import json
import shutil

import pytest

from support import Client, echo
from support.daemon import ROOT
from support.load import Load
from support.machine import Machine
from support.package import PROXY_PORT, UNITS

HOST = "api.example.test"
REMOVE = "/usr/local/share/doc/keepwarm/install --remove"
FIND = "find /etc /usr/local /usr/bin /var/lib -iname '*keepwarm*' -prune"


@pytest.fixture
def host(two_hosts, tmp_path):
    """A machine with the tarball unpacked in /tmp/it, under a strict umask."""
    shutil.copy(max(ROOT.glob("build/keepwarm-*.tar.gz"), key=lambda file: file.stat().st_mtime),
                tmp_path / "tarball")
    with contextlib.closing(Machine(tmp_path)) as machine:
        machine.wait_for_boot()
        machine.run("umask 077; mkdir /tmp/it; tar -xf /run/test/tarball -C /tmp/it "
                    "--strip-components=1 --no-same-permissions")
        yield machine


def test_install_add_upgrade_and_remove(two_hosts, host, origin, make_origin, ca):
    with two_hosts.on_other_host():
        make_origin(host=two_hosts.OTHER, port=443, tls=ca.server_context(HOST))
    shutil.copy(ca.file, host.folder / "vendor.crt")
    host.run("cp /run/test/vendor.crt /usr/local/share/ca-certificates; update-ca-certificates")
    origin.default = echo()
    before = set(host.run(FIND).stdout.split())
    host.run("umask 077; /tmp/it/install")
    assert host.run(f"systemctl is-active {UNITS}").stdout.split() == ["active"] * 3
    assert host.log().count("(from systemd)") == 2

    roots = host.run("cat /etc/ssl/certs/ca-certificates.crt").stdout
    host.run(f"echo '{two_hosts.OTHER} {HOST}' >>/etc/hosts")
    host.run(f"keepwarm add {HOST} --user www-data")
    assert host.run("cat /etc/ssl/certs/ca-certificates.crt").stdout != roots
    assert json.loads(host.run("keepwarm stats --json").stdout)["capture"]["active"]

    old = host.show("MainPID")
    host.run("echo '# mine' >>/etc/keepwarm/keepwarm.yaml")
    with Load(PROXY_PORT, origin.url) as load:
        host.run("/tmp/it/install")
        load.wait_for_more()
    assert len(origin.requests) == len(load.served)
    assert (host.show("MainPID") != old, host.show("NRestarts")) == (True, "0")

    host.run(REMOVE)
    assert host.run("cat /etc/ssl/certs/ca-certificates.crt").stdout == roots
    assert host.run("tail -n 1 /etc/keepwarm/keepwarm.yaml").stdout == "# mine\n"
    assert "keepwarm" not in host.run("nft list tables").stdout
    assert set(host.run(FIND).stdout.split()) == before | {"/etc/keepwarm"}


def test_settings_for_the_systemd_of_centos_7_work_under_this_one(host, origin):
    host.run("""printf '#!/bin/sh\\n[ "$1" = --version ] && echo systemd 219 ||
                exec /bin/systemctl "$@"' >/usr/local/bin/systemctl
                chmod +x /usr/local/bin/systemctl; /tmp/it/install""")
    assert host.show("DynamicUser") == "no"
    with Client(PROXY_PORT) as client:
        assert client.get(origin).status == 200
    host.run("systemctl stop keepwarm; test -s /var/lib/keepwarm-state/state.jsonl")


def test_another_installation_is_left_alone(host):
    result = host.run("touch /usr/bin/keepwarm; /tmp/it/install", check=False)
    assert result.returncode == 1 and "another installation" in result.stderr
    host.run("test ! -e /usr/local/bin/keepwarm")
