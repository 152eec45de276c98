"""HTTP/1 on a socket, for both ends. It is strict, so whatever keepwarm writes is checked."""

import re
import select
import socket
import struct

from .waiting import PATIENCE


class Truncated(ConnectionError):
    """The connection ended, or was reset, before the message did."""


def to_bytes(text):
    return text.encode("latin-1") if isinstance(text, str) else text


def pairs(headers):
    """Headers, given as a dict or as pairs, as a list of pairs of strings."""
    items = headers.items() if isinstance(headers, dict) else headers or ()
    return [(name, str(value)) for name, value in items]


def has_field(headers, *names):
    return any(name.lower() in names for name, _ in pairs(headers))


def format_fields(headers):
    return to_bytes("".join(f"{name}: {value}\r\n" for name, value in pairs(headers)) + "\r\n")


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), to_bytes(data))


def format_request(method, target, headers=(), body=None, version="1.1"):
    """A request's bytes. Adds Host, for an absolute target, and Content-Length, unless given."""
    headers = pairs(headers)
    target = getattr(target, "url", target)
    authority = re.match(r"\w+://(?:[^/?#]*@)?([^/?#]*)", target)
    if authority and not has_field(headers, "host"):
        headers.insert(0, ("Host", authority[1]))
    if body is not None and not has_field(headers, "content-length", "transfer-encoding"):
        headers.append(("Content-Length", len(body)))
    line = to_bytes(f"{method} {target} HTTP/{version}\r\n")
    return line + format_fields(headers) + to_bytes(body or b"")


class Message:
    """`headers` and `trailers` are lists of (name, value), with case and order as received."""

    def __init__(self, headers, head=b""):
        self.head = head  # the raw bytes, in HTTP/1
        self.headers = headers
        self.body = bytearray()
        self.trailers = []
        self.complete = False

    def values(self, name):
        return [value for key, value in self.headers if key.lower() == name.lower()]

    def header(self, name):
        """The field's values joined with commas, or None."""
        return ", ".join(self.values(name)) if self.values(name) else None

    @property
    def text(self):
        return self.body.decode()

    def __repr__(self):
        return f"<{self.head or self.headers!r} {bytes(self.body[:200])!r}>"


class Request(Message):
    def __init__(self, method, target, version, headers, head=b""):
        super().__init__(headers, head)
        self.method, self.target, self.version = method, target, version
        self.connection = None  # the origin's connection that carried it
        self.pseudo = {}  # in HTTP/2: ":scheme" and its kin

    @property
    def host(self):
        return self.pseudo.get(":authority") or self.header("Host")


class Response(Message):
    def __init__(self, version, status, reason, headers, head):
        super().__init__(headers, head)
        self.version, self.status, self.reason = version, status, reason
        self.interim = []  # the 1xx responses that came before it

    @property
    def error(self):
        """The RFC 9209 type that keepwarm put in Proxy-Status, or None."""
        found = re.search(r"keepwarm; error=(\w+)", self.header("Proxy-Status") or "")
        return found and found[1]


class Wire:
    """A socket, with or without TLS, and the bytes read ahead from it."""

    def __init__(self, sock):
        self.sock = sock
        self.buffer = bytearray()
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, data):
        self.sock.sendall(to_bytes(data))
        return self

    def half_close(self):
        socket.socket.shutdown(self.sock, socket.SHUT_WR)

    def close(self):
        self.sock.close()

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()

    def has_input(self, timeout=0):
        """Whether bytes, an end or a reset are waiting."""
        poller = select.poll()
        poller.register(self.sock, select.POLLIN)
        return bool(self.buffer or poller.poll(timeout * 1000))

    def read_some(self, limit=1 << 18):
        """At least one byte, or b"" at a clean end."""
        if not self.buffer:
            return self.sock.recv(min(limit, 1 << 18))
        data = bytes(self.buffer[:limit])
        del self.buffer[:limit]
        return data

    def read_exactly(self, count):
        return b"".join(self._sized(count))

    def read_until(self, marker):
        while (end := self.buffer.find(marker)) < 0:
            self.buffer += self._more(self.sock.recv, 1 << 16)
        return self.read_some(end + len(marker))

    def read_to_end(self):
        """Everything up to a clean end. A reset raises ConnectionResetError."""
        return b"".join(iter(self.read_some, b""))

    def is_closed_by_peer(self):
        """Waits for the peer's next move: true for an end or a reset, false for more bytes."""
        self.sock.settimeout(PATIENCE)
        try:
            return self.read_some() == b""
        except ConnectionError:
            return True

    def read_head(self):
        """The first line, the fields and the raw bytes of a head."""
        head = self.read_until(b"\r\n\r\n")
        first, *lines = head[:-4].decode("latin-1").split("\r\n")
        return first, [_parse_field(line) for line in lines], head

    def body_pieces(self, message, until_close=False):
        """Yields the body as it arrives, then marks `message` complete."""
        coding, length = message.header("Transfer-Encoding"), message.header("Content-Length")
        assert coding is None or length is None, f"framed twice: {message}"
        if coding is not None and coding.lower().endswith("chunked"):
            yield from self._chunks(message)
        elif length is not None:
            assert length.isdigit(), f"bad length: {message}"
            yield from self._sized(int(length))
        elif until_close:
            try:
                yield from iter(self.read_some, b"")
            except ConnectionResetError as error:
                raise Truncated("reset in the body") from error
        message.complete = True

    def _chunks(self, message):
        while size := int(self.read_until(b"\r\n").split(b";")[0], 16):
            yield from self._sized(size)
            assert self.read_exactly(2) == b"\r\n"
        while line := self.read_until(b"\r\n")[:-2]:
            message.trailers.append(_parse_field(line.decode("latin-1")))

    def _sized(self, count):
        while count:
            data = self._more(self.read_some, count)
            count -= len(data)
            yield data

    def _more(self, read, count):
        try:
            data = read(count)
        except ConnectionResetError as error:
            raise Truncated(f"reset after {bytes(self.buffer[:200])!r}") from error
        if not data:
            raise Truncated(f"closed after {bytes(self.buffer[:200])!r}")
        return data


def _parse_field(line):
    field = re.fullmatch(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([^\r\n\0]*?)[ \t]*", line, re.ASCII)
    assert field, f"malformed field: {line!r}"
    return field[1], field[2]
