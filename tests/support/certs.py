"""A private CA for TLS origins and client certificates."""

import itertools
import ssl

import trustme

NAMES = ("127.0.0.1", "::1", "localhost", "example.test", "*.example.test")


class Authority:
    """`file` is the path of its certificate, as a string for `tls.ca_file`."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._serial = itertools.count()
        self._ca = trustme.CA()
        self._usual = self.issue(*NAMES)
        self.file = str(folder / "ca.pem")
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, *names, **options):
        """(cert_file, key_file) for the names, or else for NAMES. The options are trustme's."""
        if not names and not options:
            return self._usual
        leaf = self._ca.issue_cert(*(names or NAMES), **options)
        stem = self._folder / f"leaf{next(self._serial)}"
        leaf.cert_chain_pems[0].write_to_path(f"{stem}.pem")
        leaf.private_key_pem.write_to_path(f"{stem}.key")
        return f"{stem}.pem", f"{stem}.key"

    def server_context(self, *names, require_client_cert=False, **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(*names, **options))
        if require_client_cert:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(self.file)
        return context

    def client_context(self):
        return ssl.create_default_context(cafile=self.file)
