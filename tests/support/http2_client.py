"""An app that speaks HTTP/2 through interception. It sends exactly what the test says."""

import contextlib
import re
import socket
import ssl

import hpack
from hyperframe import frame as frames

from .client import Client
from .daemon import Daemon
from .interception import loopback_ca
from .wire import Response, Truncated, has_field, pairs, to_bytes

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
LARGEST_FRAME = 16384
FIRST_WINDOW = 65535
NO_ERROR, INTERNAL_ERROR, REFUSED_STREAM, CANCEL = 0, 2, 7, 8
HTTP1_ONLY = ("connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade")


def offering(*protocols):
    context = ssl.create_default_context(cafile=loopback_ca().file)
    context.set_alpn_protocols(protocols)
    return context


class Http2Client:
    """Has Client's methods for whole requests, and `open` for a Stream to drive by hand.

    It connects to the host of its first URL. Frames are read only while something is awaited.

    settings  what keepwarm has set
    goaways   the (last stream, error code) of each GOAWAY received
    """

    def __init__(self, address, trust=None, window=1 << 20):
        self.wire = Client(address)
        self.settings, self.goaways, self.streams = {}, [], {}
        self.answers_pings, self.ended = True, False
        self.credit = FIRST_WINDOW
        self._trust, self._window = trust, window
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder(1 << 24)
        self._authority = self._latest = None
        self._block = b""
        self._pongs = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def sock(self):
        return self.wire.sock

    def start(self, authority):
        host = authority.rsplit(":", 1)[0]
        assert self.wire.tunnel(authority if ":" in authority else f"{host}:443").status == 200
        self.wire.start_tls(self._trust or offering("h2", "http/1.1"), host)
        if self.wire.sock.selected_alpn_protocol() != "h2":
            raise ConnectionError("HTTP/2 was not chosen")
        self._authority = authority
        self.wire.send(PREFACE + frames.SettingsFrame(settings={4: self._window}).serialize()
                       + frames.WindowUpdateFrame(0, 1 << 30).serialize())
        return self

    def open(self, method, target, headers=(), end=True):
        """Sends a head. `target` is a path, a URL, or anything with a `url`."""
        url = re.fullmatch(r"(?:\w+://([^/]*))?(.*)", getattr(target, "url", target), re.DOTALL)
        if not self._authority:
            self.start(url[1])
        fields = [(name.lower(), value) for name, value in pairs(headers)]
        host = dict(fields).get("host", url[1] or self._authority)
        return self.open_raw(
            [(":method", method), (":scheme", "https"), (":authority", host), (":path", url[2]),
             *(field for field in fields if field[0] not in ("host", *HTTP1_ONLY))], end)

    def open_raw(self, fields, end=True, whole=True):
        stream = self._latest = Stream(self, self._latest.id + 2 if self._latest else 1)
        self.streams[stream.id] = stream
        return stream.send_fields(fields, end, whole)

    def send_request(self, method, target, headers=(), body=None):
        headers = pairs(headers)
        if body is not None and not has_field(headers, "content-length"):
            headers.append(("Content-Length", len(body)))
        stream = self.open(method, target, headers, end=not body)
        if body:
            stream.send(body, end=True)
        return self

    def response(self, method=None):
        return self._latest.response()

    get, post, give_up = Client.get, Client.post, Client.give_up

    def request(self, method, target, headers=(), body=None):
        return self.send_request(method, target, headers, body).response()

    def close(self):
        self.wire.close()

    def reset(self):
        self.wire.reset()

    def cancel(self):
        self._latest.cancel()

    def has_input(self, timeout=0):
        return self.wire.sock.pending() > 0 or self.wire.has_input(timeout)

    def takes_requests(self):
        """Reads what has come, as a library does before it uses a connection again."""
        while self.has_input() and not self.ended:
            self._read_frame()
        return not (self.goaways or self.ended)

    def send(self, *each):
        self.wire.send(b"".join(frame.serialize() for frame in each))

    @contextlib.contextmanager
    def corked(self):
        """What is sent meanwhile arrives at one moment."""
        self.wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        yield
        self.wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)

    def encode(self, fields):
        return self._encoder.encode([(to_bytes(name), to_bytes(value))
                                     for name, value in pairs(fields)], huffman=False)

    def sync(self):
        """Returns once keepwarm has read all that was sent."""
        expected = self._pongs + 1
        self.send(frames.PingFrame())
        self.read_until(lambda: self._pongs == expected)
        return self

    def read_until(self, condition):
        """Raises Truncated if the connection ends first."""
        while not condition():
            if self.ended:
                raise Truncated("the connection has ended")
            self._read_frame()

    def read_to_end(self):
        self.read_until(lambda: self.ended)

    def _read_frame(self):
        try:
            frame, length = frames.Frame.parse_frame_header(memoryview(self.wire.read_exactly(9)))
            frame.parse_body(memoryview(self.wire.read_exactly(length)))
        except Truncated:
            self.ended = True
            return
        try:
            self._handle(frame, self.streams.get(frame.stream_id))
        except (ConnectionError, ssl.SSLEOFError):
            pass  # what has come is still to be read

    def _handle(self, frame, stream):
        if isinstance(frame, (frames.HeadersFrame, frames.ContinuationFrame)):
            self._block += frame.data
            stream.ending = stream.ending or "END_STREAM" in frame.flags
            if "END_HEADERS" in frame.flags:
                block, self._block = self._block, b""
                stream.take_fields([(name.decode("latin-1"), value.decode("latin-1"))
                                    for name, value in self._decoder.decode(block, raw=True)])
        elif isinstance(frame, frames.DataFrame):
            stream.take_data(frame.data, "END_STREAM" in frame.flags)
        elif isinstance(frame, frames.RstStreamFrame):
            stream.error = frame.error_code
        elif isinstance(frame, frames.WindowUpdateFrame):
            (stream or self).credit += frame.window_increment
        elif isinstance(frame, frames.GoAwayFrame):
            self.goaways.append((frame.last_stream_id, frame.error_code))
        elif "ACK" in frame.flags:
            self._pongs += isinstance(frame, frames.PingFrame)
        elif isinstance(frame, frames.SettingsFrame):
            self.settings.update(frame.settings)
            self.send(frames.SettingsFrame(flags=["ACK"]))
        elif self.answers_pings:
            self.send(frames.PingFrame(opaque_data=frame.opaque_data, flags=["ACK"]))


class MirroringDaemon(Daemon):
    """Intercepts every call to an origin that `ca` has certified, and its apps speak HTTP/2."""

    def __init__(self, *args, ca):
        super().__init__(*args)
        self.presets = {"ca": loopback_ca().section,
                        "defaults": {"tls": {"ca_file": ca.file}},
                        "upstreams": [{"match": "127.0.0.1", "intercept": "always"}]}
        self.client_type = Http2Client


class Stream:
    """`error` is the code of keepwarm's RST_STREAM. Clear `reading` to leave its window shut."""

    def __init__(self, client, stream_id):
        self.client, self.id = client, stream_id
        self.message, self.error, self.interim = None, None, []
        self.credit, self.reading, self.ending = 0, True, False

    def send_fields(self, fields, end=True, whole=True):
        block = self.client.encode(fields)
        parts = [block[at:at + LARGEST_FRAME] for at in range(0, len(block) or 1, LARGEST_FRAME)]
        each = [frames.HeadersFrame(self.id, parts[0], flags=["END_STREAM"] if end else []),
                *(frames.ContinuationFrame(self.id, part) for part in parts[1:])]
        if whole:
            each[-1].flags.add("END_HEADERS")
        self.client.send(*each)
        return self

    def room(self):
        first = self.client.settings.get(4, FIRST_WINDOW)
        return min(first + self.credit, self.client.credit, LARGEST_FRAME)

    def send(self, data, end=False):
        """Sends as the windows allow, and stops if keepwarm resets the stream."""
        rest = memoryview(to_bytes(data))
        while True:
            self.client.read_until(lambda: not rest or self.room() > 0 or self.error is not None)
            if self.error is not None:
                return self
            part = rest[:max(self.room(), 0)]
            rest = rest[len(part):]
            self.credit -= len(part)
            self.client.credit -= len(part)
            flags = ["END_STREAM"] if end and not rest else []
            self.client.send(frames.DataFrame(self.id, bytes(part), flags=flags))
            if not rest:
                return self

    def cancel(self):
        self.client.send(frames.RstStreamFrame(self.id, CANCEL))

    def give_up(self):
        Client.give_up(self, "cancel")

    def response_head(self):
        self._await(lambda: self.message)
        return self.message

    def response(self):
        """Raises Truncated if it visibly ends short."""
        self._await(lambda: self.message and self.message.complete)
        return self.message

    def _await(self, condition):
        self.client.read_until(lambda: condition() or self.error is not None)
        if not condition():
            raise Truncated(f"the stream was reset with {self.error}")

    def take_fields(self, fields):
        for name, value in fields:
            assert re.fullmatch(r":?[a-z\d!#$%&'*+.^_`|~-]+", name) and name not in HTTP1_ONLY
            assert value == value.strip(" \t") and not re.search("[\r\n\0]", value)
        if self.message:
            assert self.ending
            self.message.trailers = fields
        else:
            assert fields[0][0] == ":status"
            head = Response("2", int(fields[0][1]), "", fields[1:], b"")
            if head.status < 200:
                self.interim.append(head)
                return
            self.message, head.interim = head, self.interim
        self.message.complete = self.ending

    def take_data(self, data, is_last):
        self.message.body += data
        self.message.complete = is_last
        if is_last:
            assert self.message.header("content-length") in (None, str(len(self.message.body)))
        elif data and self.reading:
            self.client.send(frames.WindowUpdateFrame(self.id, len(data)))
