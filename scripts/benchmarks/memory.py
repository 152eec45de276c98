"""What busy clients, idle clients and slow readers cost in memory."""

import contextlib
import time
from collections.abc import Iterator

from support.client import Client

from .figures import Figure, Row, own_limit
from .lab import GIB, KIB, MIB, Lab, Process
from .load import Load, steady_state
from .origin import Origin
from .proxies import Setup, start_proxies

MEMORY_TABLE = "Memory"
IDLE_CLIENTS = 10_000
READ_RATE = 256 * MIB  # a second; far below what the origin can send


def busy_clients(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.port)
    peaks = {}
    for name, proxy in start_proxies(lab, setup).items():
        errors = steady_state(lab, origin, proxy, Load(setup.url("/small"), 64)).cost.errors
        peaks[name] = Figure([proxy.resident_bytes(peak=True) / MIB], errors)
    yield Row(MEMORY_TABLE, "Peak resident with 64 keep-alive clients, MiB", peaks,
              own_limit(peaks, 12, "MiB"))


def idle_clients(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.port, clients=IDLE_CLIENTS)
    sizes = {name: _bytes_per_client(proxy, setup.url("/small"))
             for name, proxy in start_proxies(lab, setup).items()}
    yield Row(MEMORY_TABLE, f"Each of {IDLE_CLIENTS:,} idle clients, bytes", sizes,
              own_limit(sizes, 500, "bytes"))


def _bytes_per_client(proxy: Process, url: str) -> Figure:
    before = _warm_resident_bytes(proxy, url)
    with contextlib.ExitStack() as clients:
        errors = sum(clients.enter_context(Client(proxy.port)).get(url).status != 200
                     for _ in range(IDLE_CLIENTS))
        dropped = max(0, IDLE_CLIENTS - proxy.descriptors())
        growth = proxy.resident_bytes() - before
    return Figure([growth / IDLE_CLIENTS], errors + dropped)


def slow_download(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.port, large_bodies=True)
    growth = {name: _download_growth(proxy, setup)
              for name, proxy in start_proxies(lab, setup).items()}
    yield Row(MEMORY_TABLE, "Added by 1 GiB to a slow reader, KiB", growth,
              own_limit(growth, 4 * KIB, "KiB"))


def _download_growth(proxy: Process, setup: Setup) -> Figure:
    before = peak = _warm_resident_bytes(proxy, setup.url("/small"))
    with Client(proxy.port) as client:
        response = client.send_request("GET", setup.url("/huge")).response_head()
        start, received = time.monotonic() + 0.5, 0  # at first it reads nothing
        for piece in client.body_pieces(response):
            received += len(piece)
            if (ahead := start + received / READ_RATE - time.monotonic()) > 0.01:
                time.sleep(ahead)
                peak = max(peak, proxy.resident_bytes())
    return Figure([(peak - before) / KIB], errors=int(received != GIB))


def _warm_resident_bytes(proxy: Process, url: str) -> int:
    """After one request, which pages in the code that serves it."""
    with Client(proxy.port) as client:
        client.get(url)
    return proxy.resident_bytes()
