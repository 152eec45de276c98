"""Every test here runs in `two_hosts`. Apps are on this host, and origins on the other."""

import contextlib
import socket
import subprocess

import pytest

from support import PATIENCE, Client
from support.capture import CAPTURED, FAR, FAR6, HOST, SECOND, THIS6, Capture
from support.interception import LocalCa
from support.users import as_user
from support.wire import Wire


@pytest.fixture(autouse=True)
def network(two_hosts):
    def add(device, *addresses):
        for address in addresses:
            subprocess.run(["ip", "address", "add", address, "dev", device,
                            *["nodad"] * (":" in address)], check=True)

    add("this", f"{THIS6}/64")
    with two_hosts.on_other_host():
        add("other", f"{FAR6}/64", f"{SECOND}/24", "169.254.7.2/24")
    return two_hosts


@pytest.fixture
def far_origin(network, make_origin, ca):
    """far_origin(port=80, host=FAR) starts an origin on the other host. Port 443 has TLS."""
    def make(port=80, host=FAR, **options):
        tls = ca.server_context("*.example.test", host) if port == 443 else None
        with network.on_other_host():
            return make_origin(host=host, port=port, **{"tls": tls, **options})
    return make


@pytest.fixture(scope="session")
def local_ca(tmp_path_factory):
    return LocalCa(tmp_path_factory.mktemp("local_ca"), "*.example.test", FAR)


@pytest.fixture
def config(ca, local_ca, dns):
    """config(*rules, **sections) captures the user CAPTURED. HOST resolves to FAR."""
    dns.set(HOST, FAR)

    def make(*rules, capture=(), defaults=(), **sections):
        return {"capture": {"users": [CAPTURED], **dict(capture)}, "ca": local_ca.section,
                "defaults": {"tls": {"ca_file": ca.file}, **dict(defaults)},
                "upstreams": list(rules), **sections}
    return make


@pytest.fixture
def start_capture(cleanup):
    return lambda *args, **options: cleanup.enter_context(
        contextlib.closing(Capture(*args, **options)))


@pytest.fixture
def capturing(keepwarm, config, start_capture):
    """capturing(*rules, **sections) gives a daemon, with `capture` beside it and at work."""
    def start(*rules, **sections):
        proxy = keepwarm(config(*rules, **sections))
        proxy.capture = start_capture(proxy).wait_for("capturing")
        return proxy
    return start


@pytest.fixture
def dial(keepwarm):
    """dial(port=80, host=FAR) connects as an app that knows of no proxy.

    It asks for `keepwarm` so that its clients close before the daemons stop.
    """
    def connect(port=80, host=FAR, user=CAPTURED, group=None, source=None):
        with as_user(user, group):
            return clients.enter_context(Client((host, port), source))

    with contextlib.ExitStack() as clients:
        yield connect


@pytest.fixture
def dial_with(keepwarm):
    """dial_with(prepare) is like dial(), but calls prepare(socket) before it connects."""
    def connect(prepare, port=80, host=FAR, user=CAPTURED):
        with as_user(user):
            sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        sockets.enter_context(sock).settimeout(PATIENCE)
        prepare(sock)
        sock.connect((host, port))
        client = Client.__new__(Client)
        Wire.__init__(client, sock)
        return client

    with contextlib.ExitStack() as sockets:
        yield connect


@pytest.fixture
def is_captured(dial):
    """Whether a connection is captured. Ask only for a port that its host would refuse."""
    def ask(port=443, **options):
        try:
            dial(port, **options).close()
        except ConnectionRefusedError:
            return False
        return True
    return ask
