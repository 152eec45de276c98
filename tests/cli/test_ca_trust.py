"""`keepwarm ca trust`, with Debian's real tool, on a trust store that only the test can see."""

import os
import pathlib
import shutil
import subprocess

import pytest

from support import BINARY, PATIENCE
from support.daemon import environment
from support.interception import rooted_ca

# The tool writes to each of these: its hook for Java goes through dpkg, which keeps a log.
# The store starts with one other root, since the tool takes a second for every hundred.
PRIVATE_STORE = """
mount -t tmpfs none layers
for folder in /etc /usr/local/share /var/lib/dpkg /var/lib/ca-certificates-java /var/log; do
    mkdir -p layers/upper$folder layers/work$folder
    mount -t overlay none $folder \
        -o lowerdir=$folder,upperdir=$PWD/layers/upper$folder,workdir=$PWD/layers/work$folder
done
mount -t tmpfs none /usr/local/share/ca-certificates
mount -t tmpfs none /etc/ssl/certs
mkdir /etc/ssl/certs/java
: >/etc/ca-certificates.conf
cp "$OTHER_ROOT" /usr/local/share/ca-certificates/other.crt
echo private
"""

ADD_AND_REMOVE = """
show() {
    if openssl verify -no-CApath -no-CAstore -CAfile /etc/ssl/certs/ca-certificates.crt ca/ca.pem
    then echo bundle; fi
    if openssl verify -no-CAfile -no-CAstore ca/ca.pem; then echo folder; fi
    grep -ao 'debian:[a-z]*' /etc/ssl/certs/java/cacerts | sort
    ls /usr/local/share/ca-certificates | cut -c1-5
}
cat ca/ca.key >>ca/ca.pem
(umask 077; PATH=/usr/bin:/bin "$KEEPWARM" ca trust ca/ca.pem >&2)
show >added
if grep -rq PRIVATE /usr/local/share/ca-certificates; then exit 1; fi
test -z "$(find -L /etc/ssl/certs ! -perm -o=r)"
"$KEEPWARM" ca trust --remove root/root.pem >&2
show >removed
test -z "$(find /etc/ssl/certs -xtype l)"
"""


@pytest.fixture(autouse=True)
def ca_and_root(tmp_path):
    shutil.copytree(pathlib.Path(rooted_ca().section["cert_file"]).parent, tmp_path / "ca")
    shutil.copytree(pathlib.Path(rooted_ca().file).parent, tmp_path / "root")


@pytest.mark.skipif(os.geteuid() != 0, reason="private mounts need root")
def test_root_is_added_to_every_store_and_removed_again(tmp_path, ca):
    (tmp_path / "layers").mkdir()
    variables = environment({"KEEPWARM": str(BINARY), "OTHER_ROOT": ca.file,
                             "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"})
    result = subprocess.run(
        ["unshare", "--mount", "--propagation", "private", "sh", "-ec",
         PRIVATE_STORE + ADD_AND_REMOVE], cwd=tmp_path, capture_output=True, text=True,
        env={name: value for name, value in variables.items() if not name.startswith("SSL_CERT")},
        timeout=6 * PATIENCE)
    if not result.stdout.startswith("private"):
        pytest.skip(f"cannot make private mounts: {result.stderr}")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "added").read_text().replace("ca/ca.pem: OK", "").split() == [
        "bundle", "folder", "debian:keepwarm", "debian:other", "keepw", "other"], result.stderr
    assert (tmp_path / "removed").read_text().split() == ["debian:other", "other"], result.stderr


@pytest.mark.parametrize("args, code, cause", [
    (["missing.pem"], 1, "No such file"),
    (["ca/ca.key"], 1, "holds no PEM certificate"),
    (["intermediate.pem"], 1, "holds no root"),
    ([], 2, "one FILE"),
    (["--days", "1", "missing.pem"], 2, "for 'ca init'"),
])
def test_what_is_not_a_root_is_refused(tmp_path, args, code, cause):
    root = (tmp_path / "root/root.pem").read_text()
    (tmp_path / "intermediate.pem").write_text(
        (tmp_path / "ca/ca.pem").read_text().replace(root, ""))
    # Read-only mounts, so that a wrong acceptance could change nothing.
    guard = ["unshare", "--mount", "sh", "-ec", 'for d in /etc /usr /var; do '
             'mount --rbind $d $d; mount -o remount,bind,ro $d; done; exec "$@"', "sh"]
    result = subprocess.run([*guard * (os.geteuid() == 0), BINARY, "ca", "trust", *args],
                            cwd=tmp_path, capture_output=True, text=True)
    if result.stderr.startswith(("unshare:", "mount:")):
        pytest.skip(f"cannot make private mounts: {result.stderr}")
    assert result.returncode == code and cause in result.stderr
