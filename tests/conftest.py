"""Fixtures for the behaviour tests, which drive the real daemon over real sockets.

`scripts/test tests/upstream/test_retry.py` runs one file. $KEEPWARM_BINARY names another binary.

A test reads like this:

    def test_get_is_replayed_when_the_origin_hangs_up(origin, proxy):
        origin.script(respond(200), hang_up())
        assert [proxy.get(origin).status for _ in range(2)] == [200, 200]
        assert proxy.route(origin)["retries"] == 1

    @both_protocols                                         # over HTTP/1.1 and HTTP/2 upstreams
    def test_ttl_zero_never_reuses(origin, keepwarm):
        proxy = keepwarm({"defaults": {"ttl": 0}})
        ...

Import what is not a fixture from `support`, whose modules describe themselves.
"""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("support")

from support.certs import Authority  # noqa: E402
from support.daemon import Daemon  # noqa: E402
from support.distant_hosts import DistantHosts  # noqa: E402
from support.dns import DnsStub  # noqa: E402
from support.http2_client import MirroringDaemon  # noqa: E402
from support.network import TwoHosts  # noqa: E402
from support.nginx import Nginx  # noqa: E402
from support.origin import Origin  # noqa: E402
from support.peer import Peer  # noqa: E402
from support.package import deb, machine, unpacked  # noqa: E402, F401
from support.ports import BlackHole, Ports  # noqa: E402
from support.relay import Relay  # noqa: E402


@pytest.fixture
def cleanup():
    """An ExitStack that unwinds after the daemons have stopped."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def free_port(cleanup):
    """free_port() gives a TCP port that is this test's alone, and refuses connections so far."""
    return cleanup.enter_context(contextlib.closing(Ports())).reserve


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    """The private CA behind every TLS origin. A daemon trusts it only through `tls.ca_file`."""
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def dns(cleanup):
    """The DNS stub that every daemon asks. It knows no name until the test sets one."""
    return cleanup.enter_context(contextlib.closing(DnsStub()))


@pytest.fixture
def protocol():
    """What origins speak and daemons expect. `@both_protocols` and `@all_protocols` override it."""
    return "1.1"


@pytest.fixture
def origins():
    """The scripted origins made so far."""
    return []


@pytest.fixture
def make_origin(cleanup, origins, protocol, ca):
    """make_origin(**options) starts another scripted origin; see Origin for the options."""
    def make(**options):
        usual = ({"protocol": "auto", "tls": ca.server_context()} if protocol == "mirror"
                 else {"protocol": protocol})
        origins.append(Origin(**{**usual, **options}))
        return cleanup.enter_context(contextlib.closing(origins[-1]))
    return make


@pytest.fixture
def origin(make_origin):
    """A scripted origin on plain TCP. It answers 200 "ok" until told otherwise."""
    return make_origin()


@pytest.fixture
def tls_origin(make_origin, ca):
    """The same over TLS, certified by `ca` for 127.0.0.1, localhost and *.example.test."""
    return make_origin(tls=ca.server_context())


@pytest.fixture
def keepwarm(cleanup, tmp_path, free_port, dns, origins, protocol, ca):
    """keepwarm(config) starts a daemon; see Daemon for the arguments.

    Afterwards each daemon must come to rest with nothing leased or pending, exit 0 on SIGTERM,
    and have no sanitizer report.
    """
    with contextlib.ExitStack() as checks:
        daemons = []

        def start(config=None, **options):
            folder = tmp_path / f"keepwarm{len(daemons)}"
            daemons.append(MirroringDaemon(folder, free_port, dns, ca=ca) if protocol == "mirror"
                           else Daemon(folder, free_port, dns, protocol))
            checks.callback(daemons[-1].finish)
            return daemons[-1].start(config, **options)

        yield start
        for daemon in daemons:
            daemon.close_clients()
        for origin in origins:
            origin.end_waits()


@pytest.fixture
def proxy(keepwarm):
    """A daemon with default settings."""
    return keepwarm()


@pytest.fixture
def real_server(cleanup, tmp_path, free_port):
    """real_server(Gunicorn, *options) starts a RealServer, in a folder of its own."""
    def start(kind, *args, under=tmp_path, **options):
        port = free_port()
        server = kind(under / f"server{port}", port, *args, **options)
        return cleanup.enter_context(contextlib.closing(server))
    return start


@pytest.fixture
def nginx(real_server, ca):
    """nginx(**options) starts a real nginx origin; see Nginx for the options."""
    return lambda **options: real_server(Nginx, ca, **options)


@pytest.fixture
def relay(cleanup):
    """relay(port, delay=0.02) starts a relay to a loopback port; see Relay."""
    return lambda *args, **options: cleanup.enter_context(
        contextlib.closing(Relay(*args, **options)))


@pytest.fixture
def peer(cleanup):
    """A TCP server whose connections the test drives itself; see Peer."""
    return Peer(cleanup)


@pytest.fixture
def black_hole(cleanup):
    """A port that swallows every attempt to connect."""
    return cleanup.enter_context(contextlib.closing(BlackHole()))


@pytest.fixture
def two_hosts():
    """Runs the test on a private network; see TwoHosts. Ask for it before any other fixture."""
    try:
        hosts = TwoHosts()
    except PermissionError:
        pytest.skip("making network namespaces needs root")
    with contextlib.closing(hosts):
        yield hosts


@pytest.fixture
def distant_hosts():
    """The same, with a second link on which a round trip takes 100 ms; see DistantHosts."""
    if os.geteuid() != 0 or not os.path.exists("/dev/net/tun"):
        pytest.skip("a link with real delay needs root and /dev/net/tun")
    with contextlib.closing(DistantHosts(delay=0.05)) as hosts:
        yield hosts
