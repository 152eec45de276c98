"""`keepwarm ca init`, and what `check` demands of a CA."""

import datetime
import stat

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from support import run_cli
from support.interception import LocalCa


def check(tmp_path, section, match="api.example.test"):
    file = tmp_path / "keepwarm.yaml"
    file.write_text(f"ca:\n  cert_file: {section['cert_file']}\n  key_file: {section['key_file']}\n"
                    f"upstreams:\n  - match: '{match}'\n    intercept: true\n")
    return run_cli("check", "-c", file)


def test_printed_yaml_is_a_working_configuration(tmp_path):
    made = run_cli("ca", "init", "--dir", "new/a: b", "API.example.test:8443", "*.example.net",
                   "::1", cwd=tmp_path, umask=0)
    (tmp_path / "keepwarm.yaml").write_text(made.stdout)
    shown = run_cli("check", "-c", tmp_path / "keepwarm.yaml", "https://eu.example.net")
    assert "intercepted and pooled" in shown.stdout, shown.stderr
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("new/*/*")}
    assert modes == {"ca.pem": 0o644, "ca.key": 0o600}


@pytest.mark.parametrize("hosts, permitted, excluded", [
    (["api.example.test", "*.example.net"], ["api.example.test", "example.net"],
     ["0.0.0.0/0", "::/0"]),
    (["192.0.2.1"], ["192.0.2.1/32", "invalid"], ["::/0"]),
])
def test_constraints_shut_out_every_other_name_and_address(tmp_path, hosts, permitted, excluded):
    LocalCa(tmp_path, *hosts)
    extensions = x509.load_pem_x509_certificate((tmp_path / "ca.pem").read_bytes()).extensions
    constraints = extensions.get_extension_for_class(x509.NameConstraints)
    assert constraints.critical
    assert [str(name.value) for name in constraints.value.permitted_subtrees] == permitted
    assert [str(name.value) for name in constraints.value.excluded_subtrees] == excluded
    assert extensions.get_extension_for_class(x509.BasicConstraints).value.path_length == 0


@pytest.mark.parametrize("name", ["ca.pem", "ca.key"])
def test_nothing_is_overwritten_and_no_half_is_left(tmp_path, name):
    (tmp_path / name).write_text("precious")
    result = run_cli("ca", "init", "--dir", tmp_path, "api.example.test")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{name} exists already" in result.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "precious"}


@pytest.mark.parametrize("args, cause", [
    (["init", "a.test"], "--dir"),
    (["init", "--dir", "d"], "at least one HOST"),
    (["init", "--dir", "d", "*"], "any site"),
    (["init", "--dir", "d", "https://a.test"], "no scheme"),
    (["init", "--dir", "d", "a.test,DNS:b.test"], "not HOST"),
    (["init", "--dir", "d", "--days", "0", "a.test"], "--days"),
    (["renew"], "unknown action"),
])
def test_wrong_usage_makes_nothing(tmp_path, args, cause):
    result = run_cli("ca", *args, cwd=tmp_path)
    assert result.returncode == 2 and cause in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("match", ["other.example.test", "*.example.test", "*", "127.0.0.1"])
def test_check_refuses_a_match_that_the_ca_does_not_cover(tmp_path, match):
    result = check(tmp_path, LocalCa(tmp_path, "api.example.test").section, match)
    assert result.returncode == 1
    assert ":5:12: intercept: " in result.stderr and f"does not cover {match};" in result.stderr


def test_check_refuses_an_expired_ca(tmp_path):
    section = LocalCa(tmp_path, "api.example.test").section
    fresh = x509.load_pem_x509_certificate((tmp_path / "ca.pem").read_bytes())
    key = serialization.load_pem_private_key((tmp_path / "ca.key").read_bytes(), None)
    expired = x509.CertificateBuilder(
        fresh.issuer, fresh.subject, key.public_key(), 1, datetime.datetime(2001, 1, 1),
        datetime.datetime(2002, 3, 4), list(fresh.extensions)).sign(key, hashes.SHA256())
    (tmp_path / "ca.pem").write_bytes(expired.public_bytes(serialization.Encoding.PEM))
    error = check(tmp_path, section).stderr
    assert ":2:14: " in error and "expired on 2002-03-04" in error


def test_check_refuses_files_that_are_not_a_ca_and_its_key(tmp_path, ca):
    section = LocalCa(tmp_path, "api.example.test").section
    leaf, leaf_key = ca.issue()
    assert "is not a CA" in check(tmp_path, {"cert_file": leaf, "key_file": leaf_key}).stderr
    error = check(tmp_path, {**section, "key_file": leaf_key}).stderr
    assert ":3:13: " in error and "does not match" in error
