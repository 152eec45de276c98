"""The files of certificates and keys: their formats, and what many rules share."""

import pathlib
import re
import shutil
import subprocess

import pytest

from support import run_cli
from support.flow import MIB

MAKE = {
    "PKCS#12": "openssl pkcs12 -export -legacy -in {cert} -inkey {key} -passout pass: -out {out}",
    "DER certificate": "openssl x509 -in {cert} -outform der -out {out}",
    "DER key": "openssl pkey -in {key} -outform der -out {out}",
    "PKCS#7": "openssl crl2pkcs7 -nocrl -certfile {cert} -out {out}",
    "passphrase": "openssl pkey -in {key} -aes128 -passout pass:secret -out {out}",
    "UTF-16": "iconv -t utf-16 {cert} -o {out}",
}


def check(folder, **tls):
    file = folder / "keepwarm.yaml"
    file.write_text("defaults:\n  tls:\n" + "".join(f'    {key}: "{path}"\n'
                                                    for key, path in tls.items()))
    return run_cli("check", "-c", file)


@pytest.mark.parametrize("setting, kind", [
    ("cert_file", "PKCS#12"), ("key_file", "PKCS#12"), ("ca_file", "PKCS#12"),
    ("cert_file", "DER certificate"), ("ca_file", "PKCS#7"), ("ca_file", "UTF-16"),
    ("key_file", "DER key"), ("key_file", "passphrase")])
def test_other_format_is_named_with_a_command_that_converts_it(ca, tmp_path, setting, kind):
    cert, key = ca.issue()
    tls = {"ca_file": ca.file, "cert_file": cert, "key_file": key}
    subprocess.run(MAKE[kind].format(cert=cert, key=key, out="made"), shell=True, check=True,
                   cwd=tmp_path)
    odd = (tmp_path / "made").rename(tmp_path / "Ann's file")
    said = check(tmp_path, **tls | {setting: odd}).stderr
    assert f": {setting} {odd} is " in said and kind in said

    command = re.search(r"convert it with: (.*)", said)[1]
    password = {"PKCS#12": " -passin pass:", "passphrase": " -passin pass:secret"}.get(kind, "")
    subprocess.run(command + password, shell=True, check=True, cwd=tmp_path)
    assert check(tmp_path, **tls | {setting: tmp_path / command.split()[-1]}).returncode == 0


@pytest.mark.parametrize("roots", ["system", "ca_file"])
def test_rules_with_their_own_certificates_share_the_roots(keepwarm, ca, tmp_path, roots):
    """Each copy of the bundle would take a megabyte, and each is loaded on the loop."""
    cert_file, key_file = ca.issue()

    def config(count, edition):
        rules = []
        for index in range(count):
            own = tmp_path / f"client{index}.pem"
            own.write_text(f"{index} {edition}\n" + pathlib.Path(cert_file).read_text())
            tls = {"cert_file": own, "key_file": key_file}
            if roots == "ca_file":
                tls["ca_file"] = shutil.copy("/etc/ssl/certs/ca-certificates.crt",
                                             tmp_path / f"roots{index}.pem")
            rules.append({"match": f"h{index}.test", "tls": tls})
        return {"upstreams": rules}

    proxy = keepwarm(config(1, "first"), env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
    before = proxy.resident_bytes()
    assert proxy.reload(config(30, "second")).status == 200
    assert proxy.resident_bytes() - before < 12 * MIB


def test_reload_reads_a_ca_file_again_for_every_rule_that_shares_it(tls_origin, keepwarm, ca,
                                                                    tmp_path):
    cert_file, key_file = ca.issue("other.test")
    roots = shutil.copy(cert_file, tmp_path / "roots.pem")
    config = {"defaults": {"tls": {"ca_file": roots}}, "upstreams": [
        {"match": "example.test", "connect_to": tls_origin.authority,
         "tls": {"cert_file": cert_file, "key_file": key_file}}]}
    proxy = keepwarm(config)
    targets = tls_origin, "https://example.test/"
    assert [proxy.get(target).status for target in targets] == [502, 502]
    shutil.copy(ca.file, roots)
    assert proxy.reload(config).status == 200
    assert [proxy.get(target).status for target in targets] == [200, 200]
