"""Whether a request costs more when there are many routes, rules, waiters, clients or hosts."""

import functools
import time
from collections.abc import Iterator
from typing import Any

from support.waiting import wait_until

from .figures import Figure, Row, Verdict, ratio_at_most
from .lab import MIB, Lab, Process
from .load import SPARE_SECONDS, Load, Meter, running, steady_state
from .origin import ADDRESSES, Origin
from .proxies import Setup, keepwarm_with, start_proxies

TABLE = "CPU per request at scale, µs"
GROWTH_LIMIT = 1.10
HOSTS = 100_000

Case = tuple[Process, Load]


def many_hosts(lab: Lab, origin: Origin, count: int, clients: int = 64) -> Load:
    """A load that goes round `count` names, which all lead to the origin."""
    for index in range(1, count + 1):
        lab.dns.set(f"h{index}.example.test", ADDRESSES[index % len(ADDRESSES)], ttl=3600)
    return Load(f"http://h%d.example.test:{origin.port}/small", clients, hosts=count)


def routes(lab: Lab, origin: Origin) -> Iterator[Row]:
    # A thousand routes mean a thousand sockets, which the kernel's caches feel whoever holds
    # them. One route that takes a thousand connections in turn shows how much that is.
    roomy = {"limits": {"max_total": 4096}}
    in_turn = {"defaults": {"max_per_route": 1000, "min_idle": 1000, "reuse_order": "fifo"}}
    cases = {"one": (keepwarm_with(lab, roomy), many_hosts(lab, origin, 1)),
             "sockets": (keepwarm_with(lab, roomy | in_turn), many_hosts(lab, origin, 1)),
             "many": (keepwarm_with(lab, roomy), many_hosts(lab, origin, 1000))}
    for proxy, load in cases["sockets"], cases["many"]:
        with running(lab, proxy, load):
            wait_until(lambda: proxy.descriptors() > 1000)
    costs = _costs(lab, origin, cases)
    yield _growth("1 to 1,000 routes", costs["one"], costs["many"], judged=False)
    yield _growth("The same, on 1,000 connections in both cases", costs["sockets"], costs["many"])


def rules(lab: Lab, origin: Origin) -> Iterator[Row]:
    load = many_hosts(lab, origin, 1)
    last: dict[str, Any] = {"match": "h1.example.test"}
    others = [{"match": f"{'*.' * (index % 2)}other{index}.example.test"} for index in range(999)]
    cases = {"one": (keepwarm_with(lab, {"upstreams": [last]}), load),
             "many": (keepwarm_with(lab, {"upstreams": [*others, last]}), load)}
    costs = _costs(lab, origin, cases)
    yield _growth("1 to 1,000 rules, of which the last matches", costs["one"], costs["many"])


def waiters(lab: Lab, origin: Origin) -> Iterator[Row]:
    yield from _crowd(lab, origin, "100 to 10,000 waiters for 16 connections", 16, 116, 10_016)


def clients(lab: Lab, origin: Origin) -> Iterator[Row]:
    yield from _crowd(lab, origin, "128 to 10,000 clients at once", 128, 128, 10_000)


def _crowd(lab: Lab, origin: Origin, label: str, pool_size: int, few: int,
           many: int) -> Iterator[Row]:
    """The kernel's caches make anyone's cost grow, so the growth is judged against HAProxy's."""
    setup = Setup(origin.port, clients=many, pool_size=pool_size)
    proxies = {count: start_proxies(lab, setup) for count in (few, many)}
    costs = _costs(lab, origin, {f"{name} {count}": (proxy, Load(setup.url("/small"), count))
                                 for count in proxies for name, proxy in proxies[count].items()})
    rows = {name: _growth(label if name == "keepwarm" else f"The same, {name}",
                          costs[f"{name} {few}"], costs[f"{name} {many}"], judged=False)
            for name in proxies[few]}
    if "HAProxy" in rows:
        ours, theirs = (costs[f"{name} {many}"].median / costs[f"{name} {few}"].median
                        for name in ("keepwarm", "HAProxy"))
        limit = 1 + (theirs - 1) / 2
        rows["keepwarm"].verdict = Verdict(f"{ours:.2f}×", f"< {limit:.2f}×, half HAProxy's growth",
                                           ours < limit and not costs[f"keepwarm {many}"].errors)
    yield from rows.values()


def hosts(lab: Lab, origin: Origin) -> Iterator[Row]:
    """Every request is to a new host, so its cost includes a lookup and a connection."""
    proxy = keepwarm_with(lab, {})
    load = many_hosts(lab, origin, HOSTS + HOSTS // 10, clients=16)
    first = origin.requests()
    meters, resident = [], []
    with running(lab, proxy, load) as outcome:
        deadline = time.monotonic() + SPARE_SECONDS
        for tenth in 1, 3, 8, 10:
            while origin.requests() - first < HOSTS * tenth / 10 and time.monotonic() < deadline:
                time.sleep(0.05)
            meters.append(Meter.read(proxy, origin))
            resident.append(Figure([proxy.resident_bytes() / MIB]))
    early = Figure([meters[1].cost_since(meters[0])])
    late = Figure([meters[3].cost_since(meters[2])], outcome.errors)
    yield _growth("New hosts in turn: the 20,000 up to 30,000, and up to 100,000", early, late)
    yield _growth("The same, resident MiB", resident[1], resident[3], judged=False)


def _costs(lab: Lab, origin: Origin, cases: dict[str, Case]) -> dict[str, Figure]:
    def trial(proxy: Process, load: Load) -> Figure:
        return steady_state(lab, origin, proxy, load).cost

    return lab.interleave({name: functools.partial(trial, *case) for name, case in cases.items()})


def _growth(label: str, few: Figure, many: Figure, judged: bool = True) -> Row:
    cells: dict[str, Figure | str] = {"Few": few, "Many": many}
    verdict = ratio_at_most(many, few, GROWTH_LIMIT)
    return Row(TABLE, label, cells, verdict if judged else verdict.for_reference())
