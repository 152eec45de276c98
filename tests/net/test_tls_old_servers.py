"""Servers with old or unusual TLS, and the setting that each failure names."""

import datetime
import pathlib
import re
import ssl
import subprocess
import tempfile

import pytest
import yaml

from support import both_protocols
from support.real_server import RealServer
from support.servers import Apache

URL = "https://api.example.test/"
ROUTE = "https://api.example.test:443"
TLS12, TLS13 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
both_versions = pytest.mark.parametrize("version", [TLS12, TLS13], ids=["1.2", "1.3"])


def rule(server, **tls):
    return {"upstreams": [{"match": "*", "connect_to": server.authority, "tls": tls}]}


def named_settings(response):
    assert response.status == 502
    return re.findall(r"\(([^()]*)\)", response.text)[-1].split(", ")


def self_signed(folder, key="rsa:2048", digest="-sha256", common_name="old",
                alternatives="DNS:*.example.test"):
    cert_file, key_file = str(folder / "old.pem"), str(folder / "old.key")
    extension = ["-addext", f"subjectAltName={alternatives}"] if alternatives else []
    subprocess.run(["openssl", "req", "-x509", "-nodes", "-newkey", key, digest,
                    "-subj", f"/CN={common_name}", *extension, "-out", cert_file,
                    "-keyout", key_file], check=True, capture_output=True)
    return cert_file, key_file


def old_context(files, ciphers="DEFAULT", version=TLS12):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers(ciphers + ":@SECLEVEL=0")
    context.minimum_version = context.maximum_version = version
    context.load_cert_chain(*files)
    return context


def test_legacy_reaches_a_small_key_for_one_rule_and_still_verifies(make_origin, keepwarm, ca,
                                                                    tmp_path):
    files = self_signed(tmp_path, "rsa:1024", "-sha1")
    origin = make_origin(tls=old_context(files))
    proxy = keepwarm({"defaults": {"tls": {"ca_file": files[0]}}, "upstreams": [
        {"match": match, "connect_to": origin.authority, "tls": tls} for match, tls in [
            (["old.example.test", "other.test"], {"legacy": True}),
            ("untrusted.example.test", {"legacy": True, "ca_file": ca.file}),
            ("*", {})]]})
    assert proxy.get("https://old.example.test/").status == 200
    assert named_settings(proxy.get(URL)) == ["tls.legacy"]
    assert named_settings(proxy.get("https://other.test/")) == ["tls.server_name"]
    assert named_settings(proxy.get("https://untrusted.example.test/")) == ["tls.ca_file"]
    assert len(origin.requests) == 1


def test_legacy_offers_old_ciphers_until_a_reload_takes_it_away(make_origin, keepwarm, ca):
    origin = make_origin(tls=old_context(ca.issue(), "CAMELLIA128-SHA"))
    proxy = keepwarm(rule(origin, ca_file=ca.file, legacy=True))
    assert proxy.get(URL).status == 200
    assert proxy.reload(rule(origin, ca_file=ca.file)).status == 200
    assert "tls.legacy" in named_settings(proxy.get(URL))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("key, version, remedy", [
    ("rsa:1024", TLS12, {"legacy": True}),
    ("rsa:2048", ssl.TLSVersion.TLSv1, {"min_version": "1.0"})])
def test_doctor_advises_the_setting_that_the_error_names(make_origin, keepwarm, tmp_path, key,
                                                         version, remedy):
    files = self_signed(tmp_path, key)
    origin = make_origin(tls=old_context(files, version=version))
    proxy = keepwarm(rule(origin, ca_file=files[0]))
    assert {proxy.get(URL).status for _ in range(3)} == {502}
    [finding] = proxy.admin_json("/doctor")["findings"]
    fix = yaml.safe_load(finding["advice"].split("\n\n")[1])
    assert fix["upstreams"][0]["tls"] == {"ca_file": files[0], **remedy}
    assert proxy.reload(fix).status == 200
    assert proxy.get(URL).status == 200


def test_legacy_offers_no_cipher_that_skips_the_certificate(make_origin, keepwarm, ca):
    origin = make_origin(tls=old_context(ca.issue(), "aNULL"))
    response = keepwarm(rule(origin, ca_file=ca.file, legacy=True)).get(URL)
    assert "tls.legacy" not in named_settings(response)
    assert origin.requests == []


def test_settings_that_are_already_in_use_are_not_named(make_origin, keepwarm, ca):
    origin = make_origin(tls=old_context(ca.issue(), "aNULL"))
    response = keepwarm(rule(origin, ca_file=ca.file, legacy=True, min_version="1.0")).get(URL)
    assert named_settings(response) == ["tls.server_name"] and "cipher" in response.text


@pytest.mark.parametrize("common_name, alternatives, remedy", [
    ("old", "IP:192.0.2.1,DNS:box.test", {"server_name": "box.test"}),
    ("appliance", None, {"server_name": "appliance"}),
    ("Default (self-signed)", None, {"verify": False})])
def test_certificate_for_another_name_tells_what_to_set(make_origin, keepwarm, tmp_path,
                                                        common_name, alternatives, remedy):
    files = self_signed(tmp_path, common_name=common_name, alternatives=alternatives)
    origin = make_origin(tls=old_context(files))
    proxy = keepwarm(rule(origin, ca_file=files[0]))
    [(setting, value)] = remedy.items()
    hint = f"it is for {value}" if value else "it names no host"
    assert f"; {hint} (tls.{setting})" in proxy.get(URL).text
    assert proxy.reload(rule(origin, ca_file=files[0], **remedy)).status == 200
    assert proxy.get(URL).status == 200


class InsecureRenegotiation(RealServer):
    """OpenSSL can't be made to leave that extension out, but GnuTLS can."""

    def __init__(self, folder, port, ca):
        super().__init__(folder, port, tls=True)
        cert_file, key_file = ca.issue()
        self.start("gnutls-serv", "--http", "--quiet", "--disable-client-cert", f"--port={port}",
                   f"--x509certfile={cert_file}", f"--x509keyfile={key_file}",
                   "--priority=NORMAL:-VERS-TLS1.3:%DISABLE_SAFE_RENEGOTIATION")


def test_legacy_reaches_a_server_without_secure_renegotiation(two_hosts, real_server, keepwarm, ca):
    """On a private network, since gnutls-serv listens on every address."""
    server = real_server(InsecureRenegotiation, ca)
    proxy = keepwarm(rule(server, ca_file=ca.file))
    assert named_settings(proxy.get(URL)) == ["tls.legacy"]
    assert proxy.reload(rule(server, ca_file=ca.file, legacy=True)).status == 200
    assert proxy.get(URL).status == 200


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_old_version_names_min_version(make_origin, keepwarm, ca):
    origin = make_origin(tls=old_context(ca.issue(), version=ssl.TLSVersion.TLSv1))
    proxy = keepwarm(rule(origin, ca_file=ca.file))
    assert named_settings(proxy.get(URL)) == ["tls.min_version"]
    assert proxy.reload(rule(origin, ca_file=ca.file, min_version="1.0")).status == 200
    assert proxy.get(URL).status == 200


def test_expired_certificate_names_no_setting_that_would_not_help(make_origin, keepwarm, ca):
    origin = make_origin(tls=ca.server_context(not_after=datetime.datetime(2001, 1, 1)))
    assert named_settings(keepwarm(rule(origin, ca_file=ca.file)).get(URL)) == ["tls.verify"]


def test_plain_server_names_scheme(nginx, keepwarm):
    assert named_settings(keepwarm(rule(nginx())).get(URL)) == ["scheme"]


@both_protocols
@both_versions
def test_missing_client_certificate_names_cert_file(make_origin, keepwarm, ca, version):
    context = ca.server_context(require_client_cert=True)
    context.maximum_version = version
    proxy = keepwarm(rule(make_origin(tls=context), ca_file=ca.file))
    assert named_settings(proxy.post(URL)) == ["tls.cert_file"]


@pytest.mark.parametrize("host", ["a-.test", "-a.test", "a_b.test"])
def test_name_that_openssl_finds_malformed_is_never_left_unchecked(tls_origin, keepwarm, ca, host):
    proxy = keepwarm(rule(tls_origin, ca_file=ca.file))
    assert proxy.get(f"https://{host}/").error == "tls_certificate_error"
    assert proxy.reload(rule(tls_origin, verify=False)).status == 200
    assert proxy.get(f"https://{host}/").status == 200


def test_name_with_an_underscore_is_verified_like_any_other(make_origin, keepwarm, tmp_path):
    files = self_signed(tmp_path, alternatives="DNS:my_service.test")
    proxy = keepwarm(rule(make_origin(tls=old_context(files)), ca_file=files[0]))
    assert proxy.get("https://my_service.test/").status == 200


APACHE_TLS = """
LoadModule ssl_module /usr/lib/apache2/modules/mod_ssl.so
SSLEngine on
SSLProtocol {protocol}
SSLCertificateFile {cert_file}
SSLCertificateKeyFile {key_file}
SSLCACertificateFile {ca_file}
<Location /private>
    SSLVerifyClient require
</Location>
"""


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_apache_may_ask_for_the_certificate_on_one_path(real_server, cleanup, keepwarm, ca,
                                                        version):
    folder = pathlib.Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    cert_file, key_file = ca.issue()
    apache = real_server(Apache, APACHE_TLS.format(
        protocol=version, cert_file=cert_file, key_file=key_file, ca_file=ca.file), under=folder)
    for name in "public", "private":
        (apache.root / name).write_text(name)
    proxy = keepwarm(rule(apache, ca_file=ca.file, cert_file=cert_file, key_file=key_file))
    url = "https://localhost/"
    assert proxy.get(url + "public").text == "public"
    assert proxy.post(url + "private", body=bytes(50_000)).text == "private"
    assert proxy.get(url + "private").text == "private"
    assert apache.connections_used(3) == 1


FORGETFUL = r"""
require "openssl"
require "socket"
port, version, cert_file, key_file, ca_file = ARGV
context = OpenSSL::SSL::SSLContext.new
context.cert = OpenSSL::X509::Certificate.new(File.read(cert_file))
context.key = OpenSSL::PKey.read(File.read(key_file))
context.max_version = version.to_i
context.ca_file = ca_file
context.verify_mode = OpenSSL::SSL::VERIFY_PEER
server = TCPServer.new("127.0.0.1", port)
loop do
  socket = server.accept
  tls = OpenSSL::SSL::SSLSocket.new(socket, context).accept
  tls.gets("\r\n\r\n")
  tls.write("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
  tls.close
rescue OpenSSL::SSL::SSLError, SystemCallError
ensure
  socket&.close
end
"""


class RefusesToResume(RealServer):
    """OpenSSL that verifies clients and has no session id context, which Python always sets."""

    def __init__(self, folder, port, ca, version):
        super().__init__(folder, port, tls=True)
        self.start("ruby", "-e", FORGETFUL, str(port), str(int(version)), *ca.issue(), ca.file)


@both_versions
def test_dial_is_repeated_without_the_session_that_a_server_refuses(real_server, keepwarm, ca,
                                                                    version):
    cert_file, key_file = ca.issue()
    proxy = keepwarm(rule(real_server(RefusesToResume, ca, version), ca_file=ca.file,
                          cert_file=cert_file, key_file=key_file))
    assert [proxy.post(URL, body=b"").status for _ in range(4)] == [200] * 4
    assert proxy.route(ROUTE)["tls_resumed"] == 0
