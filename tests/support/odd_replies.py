"""Irregular HTTP/1 responses, made from a seed."""

import random

STATUS_LINES = [
    "HTTP/1.1 200 OK", "HTTP/1.0 200 OK", "HTTP/1.1 200", "HTTP/1.1 200 ", "HTTP/1.1 200OK",
    "HTTP/1.1 401.1 Denied", "HTTP/1.1 404.14", "HTTP/1.1  201  Made", "HTTP/1.1 200\tOK",
    "HTTP/1.1 200 O\rK", "HTTP/1.1 500 Gr\xf6\xdfer", "HTTP/1.1 200-OK", "HTTP/1.1 299 \x01",
]
# Each is dropped or mended, and changes nothing else.
ODD_LINES = [
    "X Y: a", "X/Y: a", "X[a]: 1", "Gr\xc3\xb6\xc3\x9fe: 1", "no colon", ": no name", "X-A : 1",
    "X-A\t: 1", "X-A: a\rb", "X-A: a\r", "X-A: a\r\n b", "X-A:\r\n\tb\r\n c", "X-A: a\x0bb\x0c",
    "X-A: \x01\x7f\xff", "X-A:", "X-A:a", "Connection:\r\n keep-alive", "X Y: a\r\n more",
    "Connection: keep-alive,\r\n X-Hop", "HTTP/1.1 200 OK", "X-A: a\r\n ", '"Status": 200',
]
CHUNKED = [
    ["Transfer-Encoding: chunked"], ["transfer-encoding:CHUNKED "],
    ["Transfer-Encoding: chunked, chunked"], ["Transfer-Encoding: chunked"] * 2,
    ["Transfer-Encoding: chunked", "Content-Length: {length}"],
    ["Content-Length: 3", "Transfer-Encoding: chunked"], ["Transfer-Encoding: identity, chunked"],
    ["Transfer-Encoding: chunked", "Transfer-Encoding: identity"], ["Transfer-Encoding: chunked,"],
]
UNCHUNKED = [
    ["Content-Length: {length}"], ["Content-Length: {length}"] * 2, ["Content-Length: 0{length} "],
    ["Content-Length: {length}, {length}"], ["Transfer-Encoding: identity"], [],
    ["Transfer-Encoding: identity", "Content-Length: {length}"],
    ["Content-Length: {length}", "Transfer-Encoding:"],
]
LINE_ENDS = ["\r\n", "\n", "\r\r\n"]
TRAILERS = ["X-Sum: 1", "X Y: a", "no colon", "X-Sum: 1\r\n 2", "Content-Length: 1"]


class OddReply:
    """`bytes` has one sensible reading: `status`, `body`, and an X-Mark field of `mark`."""

    def __init__(self, seed):
        self._random = pick = random.Random(seed)
        self._ends = pick.choice([["\r\n"], ["\r\n"], ["\n"], ["\r\r\n"], LINE_ENDS])
        status_line = pick.choice(STATUS_LINES)
        self.status, self.mark = int(status_line.split()[1][:3]), str(seed)
        self.body = "".join(pick.choices(["a", "0", "\r\n", "\xff", "HTTP/1.1 "],
                                         k=pick.randrange(30))).encode("latin-1")
        chunked = pick.random() < 0.6
        lines = [line.format(length=len(self.body))
                 for line in pick.choice(CHUNKED if chunked else UNCHUNKED)]
        for line in [f"X-Mark: {self.mark}", *pick.sample(ODD_LINES, pick.randrange(3))]:
            lines.insert(pick.randrange(len(lines) + 1), line)
        self.bytes = self._lines(status_line, *lines, "") + (
            self._chunks() if chunked else self.body)

    def _lines(self, *lines):
        return "".join(line + self._random.choice(self._ends) for line in lines).encode("latin-1")

    def _chunks(self):
        pick, rest, out = self._random, self.body, b""
        while rest:
            size = pick.randint(1, len(rest))
            out += self._lines(pick.choice(["%x", "%X", "00%x", "%x ", "%x;a=b"]) % size)
            out += rest[:size] + self._lines("")
            rest = rest[size:]
        return out + self._lines("0", *pick.sample(TRAILERS, pick.choice([0, 0, 1, 2])), "")

    def __repr__(self):
        return repr(self.bytes)
