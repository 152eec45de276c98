"""The host's trust store is found where OpenSSL's own default does not lead to it."""

import shutil

import pytest

from support.users import needs_root

pytestmark = needs_root

# Hides OpenSSL's own folder, and puts the folder $0 in the place of /etc.
ON_ANOTHER_DISTRIBUTION = 'mount -t tmpfs none /usr/lib/ssl && mount --bind "$0" /etc && exec "$@"'


@pytest.mark.parametrize("bundle, env, status", [
    ("ssl/certs/ca-certificates.crt", [], 200),
    ("pki/tls/certs/ca-bundle.crt", [], 200),
    ("ssl/ca-bundle.pem", [], 200),
    ("pki/tls/certs/ca-bundle.crt", ["SSL_CERT_FILE=/dev/null"], 502),
    ("elsewhere.pem", [], 502),
])
def test_bundle_is_found(keepwarm, tls_origin, ca, tmp_path, bundle, env, status):
    etc = tmp_path / "etc"
    (etc / bundle).parent.mkdir(parents=True)
    shutil.copy(ca.file, etc / bundle)
    shutil.copy("/etc/ld.so.cache", etc)
    proxy = keepwarm({"upstreams": [{"match": tls_origin.authority, "scheme": "https"}]},
                     prefix=["unshare", "--mount", "sh", "-c", ON_ANOTHER_DISTRIBUTION, etc,
                             "env", "-u", "SSL_CERT_FILE", "-u", "SSL_CERT_DIR", *env])
    assert proxy.get(f"http://{tls_origin.authority}/").status == status
