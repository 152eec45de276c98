"""The files that `exec` and `env` write: what goes into them, and where they may be."""

import base64
import os
import pathlib
import shlex
import struct
import subprocess
import tempfile

import pytest
from cryptography import x509

from support import BINARY, hang_up, respond, sequence
from support.daemon import environment
from support.interception import rooted_ca
from support.users import NOBODY, WWW_DATA

INTERCEPTED, TUNNELLED = "https://api.example.test/", "https://other.example.test/"
BUNDLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO",
           "PERL_LWP_SSL_CA_FILE", "HTTPS_CA_FILE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
FOLDERS = ("SSL_CERT_DIR", "GIT_SSL_CAPATH")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="giving a file away needs root")


@pytest.fixture
def intercepting(keepwarm, tls_origin, ca):
    to_origin = {"connect_to": tls_origin.authority, "tls": {"ca_file": ca.file}}
    return keepwarm({"ca": rooted_ca().section, "upstreams": [
        {"match": "api.example.test", "intercept": True, **to_origin},
        {"match": "*", **to_origin}]})


@pytest.fixture
def run(tmp_path):
    """run(daemon, ARG..., NAME=value) runs the CLI as a user with no other trust settings."""
    def run_as_user(daemon, command, *args, **own):
        usual = {name: value for name, value in environment().items()
                 if name not in BUNDLES + FOLDERS}
        return subprocess.run(
            [BINARY, command, "--admin", daemon.admin_address, *args], cwd=tmp_path, text=True,
            env={**usual, "HOME": tmp_path, "XDG_STATE_HOME": tmp_path / "state",
                 "GIT_CONFIG_NOSYSTEM": "1", "RES_OPTIONS": "attempts:0", **own},
            capture_output=True)
    return run_as_user


def settings(printed):
    assert printed.returncode == 0, printed.stderr
    return dict(word.split("=", 1) for word in shlex.split(printed.stdout) if word != "export")


def test_only_certificates_are_copied(intercepting, run, ca, tmp_path):
    cert, key = (pathlib.Path(path).read_bytes() for path in ca.issue())
    key_body = b"".join(key.splitlines(True)[1:-1])
    mislabelled = b"-----BEGIN CERTIFICATE-----\n" + key_body + b"-----END CERTIFICATE-----\n"
    own = tmp_path / "own/0123abcd.0"
    own.parent.mkdir()
    own.write_bytes((b"password: hunter2\n" + key + mislabelled + cert[:200] + b"\n" + key + cert)
                    .replace(b"\n", b"\r\n"))
    own.chmod(0o600)
    (tmp_path / "own.ini").write_text(f"curl.cainfo = {own}")
    (tmp_path / "wgetrc").write_text(f"ca_certificate = {own}")
    made = settings(run(intercepting, "env", **dict.fromkeys(BUNDLES, own),
                        **dict.fromkeys(FOLDERS, own.parent), PHP_INI_SCAN_DIR=f":{tmp_path}",
                        SYSTEM_WGETRC=tmp_path / "wgetrc"))
    files = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    for secret in (b"hunter2", b"PRIVATE KEY", key.splitlines()[2], base64.b64decode(key_body)):
        assert [path for path in files if secret in path.read_bytes()] == []
    root = pathlib.Path(rooted_ca().file).read_bytes()
    for name in set(BUNDLES) - {"HTTPS_CA_FILE"}:
        assert pathlib.Path(made[name]).read_bytes() == cert + root, name
    java, = (path for path in files if path.suffix == ".jks")
    assert x509.load_pem_x509_certificate(cert).tbs_certificate_bytes in java.read_bytes()


def test_wget_settings_in_a_private_folder_stay_private(intercepting, run, tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "private/wgetrc").write_text("password = hunter2")
    (tmp_path / "private/wgetrc").chmod(0o644)
    made = settings(run(intercepting, "env", SYSTEM_WGETRC=tmp_path / "private/wgetrc"))
    assert os.stat(made["SYSTEM_WGETRC"]).st_mode & 0o777 == 0o600


CURL = "curl -sSf"
GIT = "git ls-remote"
LWP = "/usr/bin/perl -MLWP::UserAgent -e 'exit !LWP::UserAgent->new->get(shift)->is_success'"
REQUESTS = "/usr/bin/python3 -c 'import sys, requests; requests.get(sys.argv[1])'"
PHP_CURL = "php -r 'exit(curl_exec(curl_init($argv[1])) ? 0 : 1);'"


@pytest.mark.parametrize("client, variable, value, text", [
    (CURL, "SSL_CERT_DIR", "none:hashed", ""),
    (LWP, "HTTPS_CA_FILE", "own.pem", ""),
    (REQUESTS, "CURL_CA_BUNDLE", "own.pem", ""),
    (REQUESTS, "REQUESTS_CA_BUNDLE", "hashed", ""),
    (PHP_CURL, "PHPRC", "settings", "curl.cainfo = own.pem"),
    (GIT, "GIT_CONFIG_GLOBAL", "settings", "[http]\nsslCAInfo = own.pem"),
    (GIT, "GIT_CONFIG_GLOBAL", "settings", "[http]\nsslCAPath = hashed"),
    ("git -c http.sslCAInfo=own.pem ls-remote", "UNUSED", "", ""),
    (GIT, "GIT_SSL_CAINFO", "own.pem", ""),
    ("wget -q -O- --tries=1", "SYSTEM_WGETRC", "settings", "CA-certificate=own.pem \r\n"),
], ids=lambda value: value[:24])
def test_own_trust_is_kept_beside_the_root(intercepting, run, ca, tls_origin, tmp_path, client,
                                           variable, value, text):
    tls_origin.default = sequence(respond(body=b""), hang_up())
    (tmp_path / "settings").write_text(text)
    (tmp_path / "hashed").mkdir()
    for link in ("own.pem", "hashed/own.pem"):
        (tmp_path / link).symlink_to(ca.file)
    subprocess.run(["openssl", "rehash", tmp_path / "hashed"], check=True)
    result = run(intercepting, "exec", "sh", "-ec", f"{client} {TUNNELLED}; {client} {INTERCEPTED}",
                 **{variable: value})
    assert result.returncode == 0, result.stderr
    assert intercepting.stats()["total"]["tunnels"] > 0


def test_ssl_cert_file_narrows_only_the_clients_that_read_it(intercepting, run, ca):
    made = settings(run(intercepting, "env", SSL_CERT_FILE=ca.file))
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
        assert pathlib.Path(made[name]).read_text().count("BEGIN") == 2
    assert pathlib.Path(made["AWS_CA_BUNDLE"]).read_text().count("BEGIN") > 2


def test_files_live_with_state_and_not_in_the_cache(proxy, run, tmp_path):
    made = settings(run(proxy, "env", XDG_CACHE_HOME=tmp_path / "cache"))
    assert made["PHP_INI_SCAN_DIR"].startswith(f":{tmp_path}/state/keepwarm/")
    assert not (tmp_path / "cache").exists()


@pytest.fixture
def folders(tmp_path):
    for name, mode in {"open": 0o777, "team": 0o775, "sticky": 0o1777, "safe": 0o755,
                       "open/mine": 0o700}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
    for link, target in {"open/to_safe": "../safe", "safe/to_open": "../open/mine",
                         "safe/through_open": tmp_path / "open/to_safe", "safe/loop": "loop",
                         "sticky/to_safe": "../safe"}.items():
        (tmp_path / link).symlink_to(target)
    return tmp_path


@pytest.mark.parametrize("path", [
    "open", "sticky", "open/new", "team/new", "open/mine/deep/new", "open/to_safe/new",
    "safe/to_open/new", "safe/through_open/new", "safe/../open/new", "safe/new/../../open/mine"])
def test_folder_that_another_user_could_swap_is_refused(proxy, run, folders, path):
    result = run(proxy, "exec", "--dir", path, "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert "another user can write" in result.stderr
    assert not list(folders.rglob("keepwarm.ini")) and not list(folders.glob("open/**/new"))


@needs_root
@pytest.mark.parametrize("theirs, path", [("safe", "safe/new"), ("sticky", "sticky/new"),
                                          ("sticky/to_safe", "sticky/to_safe/new")])
def test_folder_below_what_another_user_owns_is_refused(proxy, run, folders, theirs, path):
    assert run(proxy, "env", "--dir", path).returncode == 0
    os.lchown(folders / theirs, 12345, 12345)
    assert "another user can write" in run(proxy, "env", "--dir", path).stderr


def let_write_by_acl(path, user):
    """As `setfacl -m u:USER:rwx` does. The entries are owner, user, group, mask and others."""
    entries = [(1, 7, -1), (2, 7, user), (4, 5, -1), (16, 7, -1), (32, 5, -1)]
    os.setxattr(path, "system.posix_acl_access",
                struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries))


@needs_root
@pytest.mark.parametrize("group, guest, code", [
    (WWW_DATA, None, 0), (NOBODY, None, 1), (WWW_DATA, NOBODY, 1)])
def test_folder_may_be_writable_by_the_users_private_group(proxy, group, guest, code):
    with tempfile.TemporaryDirectory() as home, open(BINARY) as program:
        os.chown(home, WWW_DATA, group)
        let_write_by_acl(home, guest) if guest else os.chmod(home, 0o775)
        result = subprocess.run(
            [f"/dev/fd/{program.fileno()}", "env", "--admin", proxy.admin_address],
            pass_fds=[program.fileno()], user=WWW_DATA, group=WWW_DATA, capture_output=True,
            env={"HOME": home, "ASAN_OPTIONS": "detect_leaks=0"})
    assert result.returncode == code, result.stderr


def test_the_default_folders_are_held_to_the_same_rule(proxy, run, folders):
    unsafe = {"XDG_STATE_HOME": folders / "open/mine", "TMPDIR": folders / "open"}
    for command in (["env"], ["exec", "true"]):
        assert "another user can write" in run(proxy, *command, **unsafe).stderr
    assert "cannot follow the link" in run(proxy, "env", "--dir", "safe/loop").stderr
