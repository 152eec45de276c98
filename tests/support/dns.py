"""A DNS server on loopback, so that no query leaves the machine."""

import contextlib
import ipaddress
import socket
import struct
import time

from .server import Server, shut_down, spawn
from .wire import Wire

A, AAAA = 1, 28
SERVFAIL, NXDOMAIN, REFUSED = 2, 3, 5


class DnsStub:
    """Answers A and AAAA over UDP and TCP, and NXDOMAIN for a name that was not `set`.

    address  for `dns.servers`
    queries  every (name, type) asked so far
    silent   set it to drop queries
    ignored  the types of query to drop
    rcode    set it, to SERVFAIL for one, to fail them
    failed   the types of query that get SERVFAIL
    delay    seconds that an answer over UDP takes
    dead     a suffix of the names whose queries are dropped
    broken   the rcode for each suffix of names
    """

    def __init__(self, host="127.0.0.1", port=0):
        self.queries = []
        self.silent = False
        self.ignored = ()
        self.rcode = 0
        self.failed = ()
        self.delay = 0
        self.dead = ()
        self.broken = {}
        self._names = {}
        self._udp, self._tcp = self._bind_both(host, port)
        self.port = self._tcp.port
        self.address = f"{host}:{self.port}"
        self._thread = spawn(self._serve_udp)

    def set(self, name, *addresses, ttl=60):
        self._names[name] = ([ipaddress.ip_address(text) for text in addresses], ttl)

    def lookups(self, name):
        """How many A queries there were for the name."""
        return self.queries.count((name, A))

    def close(self):
        self._tcp.close()
        shut_down(self._udp)
        self._thread.join()
        self._udp.close()

    def _bind_both(self, host, port):
        while True:
            tcp = Server(self._serve_tcp, host, port)
            udp = socket.socket(type=socket.SOCK_DGRAM)
            try:
                udp.bind((host, tcp.port))
                return udp, tcp
            except OSError:
                udp.close()
                tcp.close()

    def _serve_udp(self):
        while True:
            query, peer = self._udp.recvfrom(4096)
            if peer is None:
                return
            answer = self._answer(query, limit=512)
            if answer and self.delay:
                spawn(self._send_udp, answer, peer, self.delay)
            elif answer:
                self._send_udp(answer, peer, 0)

    def _send_udp(self, answer, peer, delay):
        time.sleep(delay)
        with contextlib.suppress(OSError):
            self._udp.sendto(answer, peer)

    def _serve_tcp(self, sock):
        with sock, contextlib.suppress(OSError):
            wire = Wire(sock)
            while True:
                query = wire.read_exactly(int.from_bytes(wire.read_exactly(2), "big"))
                if answer := self._answer(query, limit=65535):
                    wire.send(struct.pack("!H", len(answer)) + answer)

    def _answer(self, query, limit):
        labels, end = [], 12
        while query[end]:
            labels.append(query[end + 1:end + 1 + query[end]].decode("latin-1"))
            end += 1 + query[end]
        name, kind = ".".join(labels).lower(), int.from_bytes(query[end + 1:end + 3], "big")
        question = query[12:end + 5]
        self.queries.append((name, kind))
        if self.silent or kind in self.ignored or name.endswith(self.dead):
            return None

        rcode = SERVFAIL if kind in self.failed else self.rcode
        rcode = next((code for suffix, code in self.broken.items() if name.endswith(suffix)), rcode)
        rcode = rcode or (0 if name in self._names else NXDOMAIN)
        addresses, ttl = ([], 0) if rcode else self._names[name]
        records = [struct.pack("!HHHIH", 0xC00C, kind, 1, ttl, len(address.packed)) + address.packed
                   for address in addresses if kind == (A if address.version == 4 else AAAA)]
        flags = 0x8180 | rcode
        if 12 + len(question) + sum(map(len, records)) > limit:
            flags, records = flags | 0x0200, []  # truncated: ask again over TCP
        header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return header + question + b"".join(records)
