"""`keepwarm ca init --root`: apps trust a root once, and the daemon holds an intermediate."""

import datetime
import os
import pathlib
import shutil
import ssl
import struct

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from support import run_cli, wait_until
from support.interception import LocalCa
from support.preload import preload

HOST, NEW_HOST = "api.example.test", "new.example.test"
PEM = serialization.Encoding.PEM
DIE_AT_SECOND_RENAME = """
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
int rename(const char *from, const char *to) {
    static int calls;
    if (++calls == 2) _exit(9);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""


@pytest.fixture
def init(tmp_path):
    """init(HOST...) runs the command for the folders `root` and `ca`."""
    return lambda *args, root="root", **options: run_cli(
        "ca", "init", "--root", root, "--dir", "ca", *args, cwd=tmp_path, **options)


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    """A root's key is slow to make."""
    folder = tmp_path_factory.mktemp("made_once")
    LocalCa(folder / "ca", HOST, root=folder / "root")
    return folder


@pytest.fixture
def local_ca(made_once, tmp_path):
    shutil.copytree(made_once / "root", tmp_path / "root")
    return LocalCa(tmp_path / "ca", HOST, root=tmp_path / "root")


@pytest.fixture
def config(tls_origin, ca, tmp_path):
    return lambda *hosts: {
        "ca": {"cert_file": tmp_path / "ca/ca.pem", "key_file": tmp_path / "ca/ca.key"},
        "upstreams": [{"match": hosts, "intercept": True, "connect_to": tls_origin.authority,
                       "tls": {"ca_file": ca.file}}]}


def get(proxy, context, host=HOST):
    client = proxy.connect()
    assert client.tunnel(f"{host}:443").status == 200
    return client.start_tls(context, host).get("/", headers={"Host": host}).text


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes()
            for path in folder.rglob("*") if path.is_file()}


def certificate(path):
    return x509.load_pem_x509_certificate(path.read_bytes())


def redate(tmp_path, name, **time_left):
    """Has the root sign "root" or "ca" again, with another end."""
    path = tmp_path / name / f"{name}.pem"
    old = certificate(path)
    key = serialization.load_pem_private_key((tmp_path / "root/root.key").read_bytes(), None)
    end = datetime.datetime.utcnow() + datetime.timedelta(**time_left)
    new = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), old.serial_number, datetime.datetime(2001, 1, 1),
        end, list(old.extensions)).sign(key, hashes.SHA256())
    for file in (path, tmp_path / "ca/ca.pem"):
        file.write_bytes(file.read_bytes().replace(old.public_bytes(PEM), new.public_bytes(PEM)))
    return f"{end:%F %R} UTC"


def check(tmp_path):
    (tmp_path / "keepwarm.yaml").write_text("ca: {cert_file: ca/ca.pem, key_file: ca/ca.key}")
    return run_cli("check", "-c", tmp_path / "keepwarm.yaml")


def test_first_run_makes_a_root_and_an_intermediate(init, tmp_path):
    made = init(HOST, umask=0)
    assert "pose as ANY site" in made.stdout and made.stderr == ""
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.glob("*/*")}
    assert modes == {"root.pem": 0o644, "root.key": 0o600, "ca.pem": 0o644, "ca.key": 0o600}
    files = contents(tmp_path)
    intermediate = certificate(tmp_path / "ca/ca.pem")
    assert files["ca/ca.pem"] == intermediate.public_bytes(PEM) + files["root/root.pem"]
    assert files["ca/ca.key"] != files["root/root.key"]
    assert intermediate.extensions.get_extension_for_class(
        x509.BasicConstraints).value.path_length == 0
    (tmp_path / "keepwarm.yaml").write_text(made.stdout)
    checked = run_cli("check", "-c", tmp_path / "keepwarm.yaml")
    assert (checked.returncode, checked.stderr) == (0, "")


def test_adding_a_host_takes_a_reload_and_no_restart(keepwarm, config, local_ca, init, tls_origin):
    proxy, app = keepwarm(config(HOST)), local_ca.client_context()
    assert get(proxy, app) == "ok"
    assert proxy.reload(config(HOST, NEW_HOST)).status == 400
    assert init(NEW_HOST).stderr == ""
    assert proxy.reload(config(HOST, NEW_HOST)).status == 200
    assert get(proxy, app) == get(proxy, app, NEW_HOST) == "ok"
    assert tls_origin.opened == 2


def test_the_root_is_handed_out_and_its_key_is_not_needed(keepwarm, config, local_ca, tmp_path):
    root = (tmp_path / "root/root.pem").read_text()
    shutil.rmtree(tmp_path / "root")
    proxy = keepwarm(config(HOST))
    assert proxy.admin("/ca.pem").text == root
    shown = proxy.cli("exec", "--dir", tmp_path / "files", "sh", "-c", 'cat "$NODE_EXTRA_CA_CERTS"',
                      env={"NODE_EXTRA_CA_CERTS": ""})
    assert shown.stdout.strip() == root.strip()


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a file away needs root")
def test_renewal_keeps_owner_and_mode_and_leaves_open_files_whole(local_ca, init, tmp_path):
    access = {"ca.pem": (0o444, 1, 2), "ca.key": (0o640, 3, 4)}
    for name, (mode, *owner) in access.items():
        os.chown(tmp_path / "ca" / name, *owner)
        (tmp_path / "ca" / name).chmod(mode)
    before = contents(tmp_path)
    with open(tmp_path / "ca/ca.pem", "rb") as being_read:
        assert init(HOST, umask=0o077).returncode == 0
        assert being_read.read() == before["ca/ca.pem"]
    assert {path.name: (path.stat().st_mode & 0o777, path.stat().st_uid, path.stat().st_gid)
            for path in (tmp_path / "ca").iterdir()} == access
    assert {name for name, text in contents(tmp_path).items() if text != before[name]} == {
        "ca/ca.pem", "ca/ca.key"}


def test_renewal_that_dies_halfway_is_mended_by_running_it_again(local_ca, init, tmp_path):
    assert init(HOST, env=preload(tmp_path / "die.so", DIE_AT_SECOND_RENAME)).returncode == 9
    assert "does not match" in check(tmp_path).stderr
    assert init(HOST).returncode == check(tmp_path).returncode == 0


def test_renewal_keeps_an_acl(local_ca, init, tmp_path):
    nobody = 0xffffffff
    entries = [(1, 6, nobody), (2, 4, os.geteuid()), (4, 0, nobody), (16, 4, nobody),
               (32, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(tmp_path / "ca/ca.key", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    assert init(HOST).returncode == 0
    assert os.getxattr(tmp_path / "ca/ca.key", "system.posix_acl_access") == acl


def test_a_renewal_keeps_the_old_hosts_unless_told_only(init, tmp_path):
    def covered():
        limits = certificate(tmp_path / "ca/ca.pem").extensions.get_extension_for_class(
            x509.NameConstraints).value
        return [str(name.value) for name in limits.permitted_subtrees]

    init("192.0.2.1", "::1", "*.example.net")
    assert "Kept from the old CA: 192.0.2.1" in init(HOST, "::1").stdout
    assert covered() == [HOST, "::1/128", "192.0.2.1/32", "example.net"]
    assert "more than 200" in init(*(f"h{n}.test" for n in range(197))).stderr
    assert init("--only", NEW_HOST).returncode == 0
    assert covered() == [NEW_HOST]


def own_root(folder):
    shutil.rmtree(folder / "ca")
    LocalCa(folder / "ca", HOST)


def another_root(folder):
    shutil.rmtree(folder / "root")
    LocalCa(folder / "other", HOST, root=folder / "root")


def linked_key(folder):
    (folder / "ca/ca.key").rename(folder / "elsewhere.key")
    (folder / "ca/ca.key").symlink_to("../elsewhere.key")


def plain_ca_as_root(folder):
    LocalCa(folder / "plain", HOST)
    for kind in ("pem", "key"):
        (folder / f"plain/ca.{kind}").rename(folder / f"root/root.{kind}")


@pytest.mark.parametrize("change, cause", [
    (own_root, "was not signed by"),
    (another_root, "was not signed by"),
    (lambda folder: shutil.rmtree(folder / "root"), "was not signed by"),
    (lambda folder: (folder / "root/root.key").unlink(), "root.key: No such file"),
    (lambda folder: (folder / "root/root.pem").unlink(), "root.pem: No such file"),
    (lambda folder: (folder / "ca/ca.pem").unlink(), "nothing was replaced"),
    (lambda folder: shutil.copy(folder / "ca/ca.key", folder / "root/root.key"), "does not match"),
    (lambda folder: redate(folder, "root", days=-1), "expired on"),
    (linked_key, "not a regular file"),
    (plain_ca_as_root, "not a root that may sign"),
])
def test_a_refusal_changes_no_file(local_ca, init, tmp_path, change, cause):
    change(tmp_path)
    before = contents(tmp_path)
    result = init(HOST)
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
    assert contents(tmp_path) == before


def test_an_expired_intermediate_is_refused_and_can_be_renewed(local_ca, init, tmp_path):
    date = redate(tmp_path, "ca", days=-1)
    assert f"expired on {date}; renew it" in check(tmp_path).stderr
    assert init(HOST).returncode == check(tmp_path).returncode == 0


def test_an_intermediate_ends_no_later_than_its_root(local_ca, init, tmp_path):
    date = redate(tmp_path, "root", days=100)
    assert f"valid until {date}" in init(HOST).stdout


@pytest.mark.parametrize("name, subject", [("ca", "the CA"), ("root", "has a root that")])
def test_check_warns_a_month_before_either_expires(local_ca, tmp_path, name, subject):
    redate(tmp_path, name, days=31)
    assert check(tmp_path).stderr == ""
    date = redate(tmp_path, name, days=29)
    result = check(tmp_path)
    assert result.returncode == 0 and result.stderr.startswith("warning: ")
    assert f"{subject} expires on {date}" in result.stderr


def test_a_running_daemon_warns_when_the_last_month_begins(keepwarm, config, local_ca, tmp_path):
    proxy = keepwarm(config(HOST))
    assert "expires" not in proxy.log()
    date = redate(tmp_path, "ca", days=30, seconds=2)
    assert proxy.reload(config(HOST)).status == 200
    wait_until(lambda: f"warn: the CA expires on {date}; renew it" in proxy.log())
    assert get(proxy, local_ca.client_context()) == "ok"
    assert proxy.log().count("expires") == 1


def test_an_intermediate_may_come_without_its_root(keepwarm, config, local_ca, tmp_path, ca):
    alone = certificate(tmp_path / "ca/ca.pem").public_bytes(PEM).decode()
    (tmp_path / "ca/ca.pem").write_text(alone + pathlib.Path(ca.file).read_text())
    proxy = keepwarm(config(HOST))
    assert get(proxy, local_ca.client_context()) == "ok"
    assert proxy.admin("/ca.pem").text == alone


def test_a_ca_from_the_first_release_works_unchanged(keepwarm, config, tmp_path):
    stored = pathlib.Path(__file__).parent / "ca-0.1"
    shutil.copytree(stored, tmp_path / "ca")
    proxy = keepwarm(config(HOST))
    assert get(proxy, ssl.create_default_context(cafile=stored / "ca.pem")) == "ok"
    assert proxy.admin("/ca.pem").text == (stored / "ca.pem").read_text()
    assert contents(tmp_path / "ca") == contents(stored) and "expire" not in proxy.log()
