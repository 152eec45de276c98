"""A client certificate is lent only to those who could use it themselves."""

import os
import pathlib
import shutil
import struct
import subprocess
import tempfile

import pytest

from support import run_cli
from support.network import TwoHosts
from support.users import NAMELESS, NOBODY, WWW_DATA, as_user, needs_root

pytestmark = needs_root

USERS = (0, WWW_DATA, NOBODY, NAMELESS)
OWNER, USER, OWNING_GROUP, GROUP, MASK, OTHER = 1, 2, 4, 8, 16, 32


@pytest.fixture
def key(ca, cleanup):
    """A key of root's with mode 0600, in a folder that everybody may enter."""
    folder = pathlib.Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
    folder.chmod(0o755)
    file = pathlib.Path(shutil.copy(ca.issue()[1], folder / "client.key"))
    file.chmod(0o600)
    return file


@pytest.fixture
def bank(make_origin, ca):
    return make_origin(tls=ca.server_context(require_client_cert=True))


@pytest.fixture
def config(bank, ca, key):
    """config(**more) has one rule, for the bank and with the key."""
    tls = {"ca_file": ca.file, "cert_file": ca.issue()[0], "key_file": key}
    return lambda **more: {
        "upstreams": [{"match": bank.authority, "scheme": "https", "tls": tls, **more}]}


def set_acl(file, *entries):
    packed = [struct.pack("<HHi", tag, rights, *(who or [-1])) for tag, rights, *who in entries]
    try:
        os.setxattr(file, "system.posix_acl_access", struct.pack("<I", 2) + b"".join(packed))
    except OSError:
        pytest.skip("the file system has no ACLs")


def get_as(user, proxy, target):
    with as_user(user):
        client = proxy.connect()
    return client.get(target)


def served(proxy, bank):
    return {user for user in USERS if get_as(user, proxy, bank).status == 200}


def can_read(user, file):
    return subprocess.run(["cat", file], user=user, group=user, extra_groups=[],
                          capture_output=True).returncode == 0


def test_a_private_key_serves_nobody_else(keepwarm, config, bank):
    proxy = keepwarm(config())
    response = get_as(NOBODY, proxy, bank)
    assert response.status == 403 and "(users)" in response.text
    assert bank.opened == 0
    assert served(proxy, bank) == {0}


def test_the_users_served_are_those_whom_the_kernel_lets_read_the_key(keepwarm, config, bank, key):
    proxy = keepwarm(config())

    def check(*expected):
        assert {user for user in USERS if can_read(user, key)} == {0, *expected}
        assert proxy.reload(config()).status == 200
        assert served(proxy, bank) == {0, *expected}

    os.chown(key, NAMELESS, WWW_DATA)
    check(NAMELESS)
    key.chmod(0o640)
    check(NAMELESS, WWW_DATA)
    key.chmod(0o604)
    check(NAMELESS, NOBODY)
    os.chown(key, 0, 0)
    key.chmod(0o644)
    check(NAMELESS, NOBODY, WWW_DATA)
    key.parent.chmod(0o744)
    check()
    os.chown(key.parent, 0, WWW_DATA)
    key.parent.chmod(0o710)
    check(WWW_DATA)
    key.parent.chmod(0o755)
    # As systemd hands out a credential: the mode shows 0440, but the group has no right.
    os.chown(key, 0, WWW_DATA)
    set_acl(key, (OWNER, 4), (USER, 4, NAMELESS), (OWNING_GROUP, 0), (MASK, 4), (OTHER, 0))
    check(NAMELESS)
    set_acl(key, (OWNER, 4), (OWNING_GROUP, 0), (GROUP, 4, NOBODY), (MASK, 4), (OTHER, 0))
    check(NOBODY)
    key.chmod(0o600)
    check()


def test_a_link_does_not_open_the_folder_that_it_leads_into(keepwarm, config, bank, key):
    private = key.parent / "private"
    private.mkdir(0o700)
    key.chmod(0o644)
    key.symlink_to(key.rename(private / "real.key"))
    assert served(keepwarm(config()), bank) == {0}


def test_users_in_the_file_replace_the_default(keepwarm, config, bank):
    proxy = keepwarm(config(users="nobody"))
    assert served(proxy, bank) == {NOBODY}
    assert proxy.reload({**config(), "defaults": {"users": "any"}}).status == 200
    assert served(proxy, bank) == set(USERS)


def test_a_certificate_under_defaults_is_guarded_too(keepwarm, config, bank):
    tls = config()["upstreams"][0]["tls"]
    proxy = keepwarm({"defaults": {"tls": tls}})
    assert served(proxy, bank) == {0}
    assert proxy.reload({"defaults": {"tls": tls}, "upstreams": [{"match": "*"}]}).status == 200
    assert served(proxy, bank) == {0}


def test_another_host_cannot_read_even_a_public_key(two_hosts, keepwarm, config, bank, key,
                                                    free_port):
    def status_from_afar():
        with two_hosts.on_other_host():
            client = proxy.connect((TwoHosts.THIS, port))
        return client.get(bank).status

    key.chmod(0o644)
    port = free_port()
    shared = {"listen": f"0.0.0.0:{port}", "allow": TwoHosts.OTHER}
    proxy = keepwarm({**shared, **config()})
    assert status_from_afar() == 403
    assert proxy.reload({**shared, **config(users="any")}).status == 200
    assert status_from_afar() == 200


def test_check_says_who_is_served(keepwarm, config, bank, key):
    file = keepwarm(config()).config_file
    os.chown(key, 0, WWW_DATA)
    key.chmod(0o640)
    assert run_cli("check", "-c", file).stdout.endswith(f"{key}: root, www-data\n")
    assert "root, www-data" in run_cli("check", "-c", file, bank.url).stdout
    key.chmod(0o644)
    assert run_cli("check", "-c", file).stdout.endswith(": every local user\n")


@pytest.mark.parametrize("users", [{}, {"users": "any"}], ids=["default", "any"])
def test_a_web_page_cannot_use_the_rules_own_port(keepwarm, config, bank, free_port, users):
    port = free_port()
    rule = config(listen=port, match="bank.example.test", connect_to=bank.authority, **users)
    proxy, own = keepwarm(rule), f"127.0.0.1:{port}"

    def status(headers):
        return proxy.connect(port).get("/", headers={"Host": own, **headers}).status

    pages = [{"Sec-Fetch-Site": "cross-site"}, {"sec-fetch-site": "same-site"}, {"Origin": "null"},
             {"Origin": "https://evil.test"}, {"Host": f"evil.test:{port}"},
             {"Host": "bank.example.test.evil.test", "Sec-Fetch-Site": "same-origin"}]
    assert [status(headers) for headers in pages] == [403] * len(pages)
    assert bank.opened == 0
    apps = [{}, {"Host": f"localhost:{port}"}, {"Host": "Bank.example.test"},
            {"Sec-Fetch-Site": "none"}, {"Origin": f"http://{own}"},
            {"Origin": "https://bank.example.test"}]
    assert [status(headers) for headers in apps] == [200] * len(apps)
