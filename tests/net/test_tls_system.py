"""TLS to the upstream is as strict, and as trusting, as a direct call on this host."""

import datetime
import ssl
import time

import pytest
import trustme

from support.clock import Clock

URL = "https://api.example.test/"
TLS_1_2, TLS_1_3 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3


def rule(origin, **tls):
    return {"upstreams": [{"match": "*", "connect_to": origin.authority, "max_requests": 1,
                           "tls": tls}]}


def serving(leaf, version=TLS_1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.maximum_version = version
    leaf.configure_cert(context)
    return context


@pytest.fixture
def policy(tmp_path):
    """policy("MinProtocol = ...") gives the environment of a host with that in openssl.cnf."""
    def write(line):
        (tmp_path / "openssl.cnf").write_text(
            f"openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\n{line}\n")
        return {"OPENSSL_CONF": str(tmp_path / "openssl.cnf")}
    return write


def test_tickets_end_with_the_certificate(make_origin, keepwarm, ca, tmp_path):
    clock = Clock(tmp_path)
    proxy = keepwarm({"defaults": {"max_requests": 1, "tls": {"ca_file": ca.file}}}, env=clock.env)
    end = int(time.time()) + 600  # the tickets themselves last longer
    not_after = datetime.datetime.fromtimestamp(end, datetime.timezone.utc)
    origins = []
    for version in (TLS_1_2, TLS_1_3):
        context = ca.server_context(not_after=not_after)
        context.maximum_version = version
        origins.append(make_origin(tls=context))
    for origin in origins:
        assert [proxy.get(origin).status for _ in range(3)] == [200] * 3
        assert [each.resumed for each in origin.connections] == [False, True, True]
    clock.skip(602)
    for origin in origins:
        assert "expired" in proxy.get(origin).text and len(origin.requests) == 3


def test_issuing_ca_in_the_systems_store_needs_no_root(make_origin, keepwarm, tmp_path):
    root = trustme.CA()
    issuer, sibling = root.create_child_ca(), root.create_child_ca()
    issuer.cert_pem.write_to_path(tmp_path / "store.pem")
    for signer, status in ((issuer, 200), (sibling, 502)):
        origin = make_origin(tls=serving(signer.issue_cert("api.example.test")))
        proxy = keepwarm(rule(origin), env={"SSL_CERT_FILE": str(tmp_path / "store.pem")})
        assert proxy.get(URL).status == status


@pytest.mark.parametrize("line, remedy", [
    ("MinProtocol = TLSv1.3", {"min_version": "1.2"}),
    ("CipherString = ECDHE-RSA-AES256-GCM-SHA384", {"legacy": True}),
    ("CipherString = DEFAULT:@SECLEVEL=4", {"legacy": True})])
def test_systems_policy_holds_unless_the_rule_sets_its_own(make_origin, keepwarm, ca, policy, line,
                                                           remedy):
    context = ca.server_context()
    context.maximum_version = TLS_1_2
    context.set_ciphers("ECDHE+AES128")
    origin = make_origin(tls=context)
    proxy = keepwarm(rule(origin, ca_file=ca.file), env=policy(line))
    refused = proxy.get(URL)
    assert refused.status == 502 and all(f"tls.{key}" in refused.text for key in remedy)
    assert proxy.reload(rule(origin, ca_file=ca.file, **remedy)).status == 200
    assert proxy.get(URL).status == 200


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_lax_system_does_not_bring_back_old_versions(make_origin, keepwarm, ca, policy):
    context = ca.server_context()
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1
    origin = make_origin(tls=context)
    proxy = keepwarm(rule(origin, ca_file=ca.file),
                     env=policy("MinProtocol = TLSv1\nCipherString = DEFAULT:@SECLEVEL=0"))
    assert "tls.min_version" in proxy.get(URL).text
