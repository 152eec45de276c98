"""Under `exec`, each client trusts the daemon's root and just what it trusts without keepwarm.

Every command runs with a folder of the test's mounted over the system's store.
"""

import functools
import json
import os
import pathlib
import shutil
import ssl
import subprocess
import time

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support import BINARY, hang_up, respond, sequence, wait_until
from support.interception import HOST, intercepting, shared_ca
from support.users import needs_root

pytestmark = needs_root

PYTHON = """
import sys, {module}
for url in sys.argv[1:]:
    try:
        {module}.{get}(url)
        print(1)
    except OSError:
        print(0)
"""
# Each prints 1 or 0 for every URL that follows it.
CLIENTS = {
    "php-curl": ["php", "-r", """foreach (array_slice($argv, 1) as $url) {
                                     echo (int) curl_exec(curl_init($url)), "\n"; }"""],
    "curl": ["sh", "-c", 'for url; do curl -s "$url" && echo 1 || echo 0; done', "sh"],
    "requests": ["/usr/bin/python3", "-c", PYTHON.format(module="requests", get="get")],
    "urllib": ["/usr/bin/python3", "-c", PYTHON.format(module="urllib.request", get="urlopen")],
}
SHOW_PHP_BUNDLE = ["php", "-r", "readfile(ini_get('curl.cainfo'));"]


def namesake_of(authority):
    """Another root with the same subject, and a key of its own."""
    model = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    key = ec.generate_private_key(ec.SECP256R1())
    cert = (x509.CertificateBuilder(model.subject, model.subject, key.public_key(), 1,
                                    model.not_valid_before, model.not_valid_after)
            .add_extension(x509.BasicConstraints(True, None), True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .sign(key, hashes.SHA256()))
    pem = serialization.Encoding.PEM
    return trustme.CA.from_pem(cert.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))


@functools.cache
def roots():
    """Each root's PEM, and the context of a server that it has signed."""
    authorities = {name: trustme.CA() for name in ("both", "bundle", "folder", "own", "none")}
    authorities["namesake"] = namesake_of(authorities["both"])
    made = {}
    for name, root in authorities.items():
        made[name] = root.cert_pem.bytes(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        root.issue_cert("127.0.0.1").configure_cert(made[name][1])
    return made


class System:
    """A trust store, a user with no settings, and a server for each root."""

    def __init__(self, folder, daemon, make_origin):
        self.folder, self.daemon, self.store = folder, daemon, folder / "store"
        self.urls = {}
        for name, (pem, context) in roots().items():
            (folder / f"{name}.pem").write_bytes(pem)
            server = make_origin(tls=context)
            server.default = sequence(respond(body=b""), hang_up())
            self.urls[name] = server.url
        self.store.mkdir()
        self.store.chmod(0o755)
        self.variables = {"PATH": "/usr/bin:/bin", "HOME": folder, "RES_OPTIONS": "attempts:0",
                          "XDG_STATE_HOME": folder / "state", "PHP_INI_SCAN_DIR": f":{folder}/ini"}
        (folder / "ini").mkdir()

    def set_bundle(self, *names):
        bundle = self.store / "ca-certificates.crt"
        bundle.write_bytes(b"".join(roots()[name][0] for name in names))
        bundle.chmod(0o644)

    def add_to_folder(self, *names):
        for name in names:
            shutil.copy(self.folder / f"{name}.pem", self.store)
            (self.store / f"{name}.pem").chmod(0o644)
            stem = subprocess.check_output(
                ["openssl", "x509", "-noout", "-hash", "-in", self.store / f"{name}.pem"],
                text=True).strip()
            number = len(list(self.store.glob(f"{stem}.*")))
            (self.store / f"{stem}.{number}").symlink_to(f"{name}.pem")

    def run(self, *command):
        return subprocess.check_output(
            ["unshare", "--mount", "sh", "-ec", 'mount --bind store /etc/ssl/certs; exec "$@"',
             "sh", *command], cwd=self.folder, env=self.variables, text=True)

    def exec(self, *command):
        return self.run(BINARY, "exec", "-q", "--admin", self.daemon.admin_address, "--", *command)

    def trusted_direct(self, client):
        return self._trusted(self.run, client, self.urls)

    def trusted(self, client):
        """The roots that the client accepts under `exec`, apart from the daemon's."""
        names = self._trusted(self.exec, client, {**self.urls, "daemon": f"https://{HOST}/"})
        names.remove("daemon")
        return names

    def _trusted(self, run, client, urls):
        answers = run(*CLIENTS[client], *urls.values()).split()
        return {name for name, answer in zip(urls, answers, strict=True) if answer == "1"}

    def fill_cache(self, expected=True):
        """What changed in this very second is not cached."""
        now = int(time.time())
        wait_until(lambda: time.time() > now + 1.05)
        self.exec("true")
        assert bool(self.caches()) == expected

    def caches(self):
        return {path: path.stat().st_ino for path in self.folder.glob("state/keepwarm/*.json")}


@pytest.fixture
def system(keepwarm, tls_origin, make_origin, ca, tmp_path):
    tls_origin.default = respond(body=b"")
    daemon = keepwarm(intercepting(tls_origin, tls={"ca_file": ca.file}))
    (tmp_path / "system").mkdir()
    return System(tmp_path / "system", daemon, make_origin)


@pytest.mark.parametrize("bundle, folder, php_parses", [
    (["both", "bundle"], ["both", "folder"], 2),
    (["both", "bundle"], [], 3),
    (["both", "namesake"], ["both"], 3),
    (["both"], ["both", "namesake"], 2),
    (["both", "namesake"], ["namesake", "both"], 1),
], ids=["bundle and folder", "bundle alone", "namesake in bundle", "namesake in folder", "alike"])
def test_clients_trust_what_they_do_direct(system, bundle, folder, php_parses):
    system.set_bundle(*bundle)
    system.add_to_folder(*folder)
    for client in CLIENTS:
        trusted = system.trusted(client)
        assert trusted == system.trusted_direct(client), client
        assert set(bundle) <= trusted <= {*bundle, *folder}, client
    assert system.exec(*SHOW_PHP_BUNDLE).count("BEGIN") == php_parses


@pytest.mark.parametrize("client, setting", [
    ("php-curl", "curl.cainfo"), ("curl", "CURL_CA_BUNDLE"), ("requests", "REQUESTS_CA_BUNDLE"),
    ("urllib", "SSL_CERT_FILE")])
def test_own_setting_is_seen_at_once_and_replaces_the_bundle(system, client, setting):
    system.set_bundle("both", "bundle")
    system.add_to_folder("both")
    system.fill_cache()
    if setting == "curl.cainfo":
        (system.folder / "ini/own.ini").write_text("curl.cainfo = own.pem")
    else:
        system.variables[setting] = "own.pem"
    trusted = system.trusted(client)
    assert trusted == system.trusted_direct(client)
    assert "own" in trusted and "bundle" not in trusted


def test_next_run_sees_each_change_to_the_store(system):
    system.set_bundle("both", "bundle")
    system.add_to_folder("both")
    system.fill_cache()
    before = system.caches()
    assert system.trusted("php-curl") == {"both", "bundle"} and system.caches() == before

    system.set_bundle("both", "own")
    assert system.trusted("php-curl") == system.trusted("requests") == {"both", "own"}
    system.fill_cache()
    (system.store / "both.pem").write_text("")
    assert system.trusted("php-curl") == {"both", "own"}


def test_damaged_files_are_made_again(system):
    system.set_bundle("both")
    system.fill_cache()
    for path in (system.folder / "state").rglob("*"):
        if path.is_file() and path.suffix != ".json":
            path.write_text("")
    assert system.trusted("php-curl") == system.trusted("requests") == {"both"}
    for path in system.caches():
        path.write_text(json.dumps(["damaged"]))
    assert system.trusted("curl") == {"both"}


@pytest.mark.parametrize("indirect", ["variable", "wrapper"])
def test_php_setting_that_no_file_shows_is_not_cached(system, indirect):
    system.set_bundle("bundle")
    if indirect == "variable":
        (system.folder / "ini/own.ini").write_text('curl.cainfo = "${CHOICE}"')
    else:
        (system.folder / "php").write_text(
            '#!/bin/sh\nexec /usr/bin/php -d curl.cainfo="$CHOICE" "$@"')
        (system.folder / "php").chmod(0o755)
        system.variables["PATH"] = f"{system.folder}:/usr/bin:/bin"
    system.fill_cache(expected=False)


def test_root_that_only_its_owner_can_read_stays_in_the_bundle(system):
    system.set_bundle("both")
    system.add_to_folder("both")
    os.chmod(system.store / "both.pem", 0o600)
    assert system.exec(*SHOW_PHP_BUNDLE).count("BEGIN") == 2


def test_php_of_another_version_gets_the_whole_bundle(system):
    system.set_bundle("both")
    system.add_to_folder("both")
    assert system.exec(*SHOW_PHP_BUNDLE) == pathlib.Path(shared_ca().file).read_text()
    edit = "sed -i 's/PHP_VERSION_ID ^ /&1/' ${PHP_INI_SCAN_DIR##*:}/keepwarm.ini"
    assert system.exec("sh", "-ec", f'{edit}; "$@"', "sh", *SHOW_PHP_BUNDLE).count("BEGIN") == 2


def test_program_that_borrows_the_variable_of_requests_can_read_it_as_a_file(system):
    system.set_bundle("both")
    program = """import os, ssl
context = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE"))
print(len(context.get_ca_certs()))"""
    assert system.exec("/usr/bin/python3", "-c", program) == "2\n"
