"""The local CA that `keepwarm ca init` makes."""

import ssl

import yaml

from .daemon import run_cli


class LocalCa:
    """`section` is the `ca` key of a config, as the command prints it. Apps trust `file`."""

    def __init__(self, folder, *hosts, root=None):
        made = run_cli("ca", "init", "--dir", folder, *(["--root", root] if root else []), *hosts)
        assert made.returncode == 0, made.stderr
        self.section = yaml.safe_load(made.stdout)["ca"]
        self.file = f"{root}/root.pem" if root else self.section["cert_file"]

    def client_context(self):
        """A strict client that trusts this CA alone."""
        context = ssl.create_default_context(cafile=self.file)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context
