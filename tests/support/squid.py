"""A real Squid as a parent proxy."""

import os
import pathlib
import shutil
import subprocess
import tempfile

from .real_server import RealServer

CONFIG = """
{listener}
visible_hostname parent.example.test
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
pinger_enable off
pid_filename none
netdb_filename none
cache deny all
cache_mem 0
cache_log /dev/null
coredump_dir {folder}
max_filedescriptors 256
shutdown_lifetime 0 seconds
logformat served %>p %rv %rm %ru %>Hs
access_log stdio:{folder}/access.log served
acl known dstdomain -n {host}
http_access deny !known
{authentication}
http_access allow all
"""

AUTHENTICATION = """
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/passwords
auth_param basic children 1
acl signed_in proxy_auth REQUIRED
http_access deny !signed_in
"""


class Squid(RealServer):
    """Forwards only to `host`, which it resolves to 127.0.0.1. `login` is (user, password).

    With `certificate`, which is (cert_file, key_file), its port speaks TLS.
    It logs a CONNECT when the tunnel ends.
    """

    def __init__(self, port, host, login=None, certificate=None):
        # Started as root it becomes another user, who can't reach pytest's folders.
        self._folder = folder = pathlib.Path(tempfile.mkdtemp(prefix="keepwarm-squid-"))
        super().__init__(folder, port)
        self.log.touch()
        (folder / "hosts").write_text(f"127.0.0.1 {host}\n")
        if login:
            hashed = subprocess.check_output(["openssl", "passwd", "-apr1", login[1]], text=True)
            (folder / "passwords").write_text(f"{login[0]}:{hashed}")
        listener = f"http_port 127.0.0.1:{port}"
        if certificate:
            cert, key = (shutil.copy(file, folder) for file in certificate)
            listener = f"https_port 127.0.0.1:{port} tls-cert={cert} tls-key={key}"
        (folder / "squid.conf").write_text(CONFIG.format(
            listener=listener, folder=folder, host=host,
            authentication=AUTHENTICATION.format(folder=folder) if login else ""))
        if os.geteuid() == 0:
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, "proxy")
        self.start("squid", "-N", "-n", f"test{port}", "-f", folder / "squid.conf")

    def close(self):
        super().close()
        shutil.rmtree(self._folder)
