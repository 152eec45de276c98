"""The local CA that `keepwarm ca init` makes, and apps that call an intercepted host."""

import functools
import pathlib
import ssl
import tempfile

import yaml

from .daemon import run_cli

HOST = "api.example.test"
ROUTE = f"https://{HOST}:443"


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


@functools.cache
def _shared_folder():
    return tempfile.TemporaryDirectory()


@functools.cache
def shared_ca():
    """A CA for *.example.test that no test may change. RSA keys are slow to make."""
    return LocalCa(pathlib.Path(_shared_folder().name), "*.example.test")


@functools.cache
def loopback_ca():
    """The same for origins that are called by their address."""
    return LocalCa(pathlib.Path(_shared_folder().name) / "loopback", "127.0.0.1", "*.example.test")


@functools.cache
def rooted_ca():
    """The same under a root of its own, whose key is slower still."""
    folder = pathlib.Path(_shared_folder().name)
    return LocalCa(folder / "rooted", "127.0.0.1", "*.example.test", root=folder / "root")


def intercepting(upstream, local_ca=None, **settings):
    """A config whose one rule intercepts HOST, and leads it to `upstream`."""
    return {"ca": (local_ca or shared_ca()).section, "upstreams": [
        {"match": HOST, "intercept": True, "connect_to": upstream.authority, **settings}]}


def trusting(*authorities):
    """An app's context. All that come from here have hellos of one shape."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for authority in authorities:
        context.load_verify_locations(authority.file)
    return context


def connected(proxy, port=443):
    client = proxy.connect()
    assert client.tunnel(f"{HOST}:{port}").status == 200
    return client


def signer_of(client):
    """Whether the app is "pooled" or "tunnelled", by who signed the certificate that it got."""
    issuer = client.sock.getpeercert()["issuer"]
    return "pooled" if (("organizationName", "keepwarm"),) in issuer else "tunnelled"


def call(proxy, context, target="/", server_name=HOST, headers=()):
    """One call: "pooled" or "tunnelled" for a 200, or else its status, or "failed"."""
    with connected(proxy) as client:
        try:
            way = signer_of(client.start_tls(context, server_name))
            status = client.get(target, headers={"Host": HOST, **dict(headers)}).status
        except OSError:
            return "failed"
        return way if status == 200 else status


def hello_of(context):
    outgoing = ssl.MemoryBIO()
    try:
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=HOST).do_handshake()
    except ssl.SSLWantReadError:
        pass
    return outgoing.read()
