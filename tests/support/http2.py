"""The HTTP/2 side of a scripted origin. Each stream's step runs on a thread of its own."""

import collections
import contextlib
import ssl
import threading

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from h2.errors import ErrorCodes
from h2.settings import SettingCodes, Settings
from hyperframe.frame import GoAwayFrame, SettingsFrame

from .exchange import BaseExchange
from .server import spawn
from .wire import Request, Truncated, pairs, to_bytes

# What keepwarm sends is checked; what a test sends may be as wrong as it likes.
CONFIG = h2.config.H2Configuration(
    client_side=False, header_encoding="latin-1", normalize_inbound_headers=False,
    validate_outbound_headers=False, normalize_outbound_headers=False)


class Http2Session:
    """One connection's HTTP/2 state. Any thread may call its methods.

    settings  what keepwarm has set, by SettingCodes
    resets    the error code of each RST_STREAM received
    refused   how many streams were over the limit, or came after GOAWAY
    pings     how many PINGs were received
    deaf      set it to ignore whatever arrives
    """

    def __init__(self, origin, connection):
        self.origin, self.connection = origin, connection
        self.settings, self.resets = {}, []
        self.refused = self.pings = 0
        self.deaf = False
        self.changed = threading.Condition()  # also guards the socket, since TLS is not re-entrant
        self.h2 = h2.connection.H2Connection(CONFIG)
        self.streams = {}
        self._max_streams = origin.max_streams
        self._going_away = False
        self._greet()

    def serve(self):
        try:
            while self.connection.has_input(timeout=-1) and self._receive():
                pass
        finally:
            with self.changed:
                self.connection.closed = True
                self.changed.notify_all()

    def goaway(self, last_stream=None, code=ErrorCodes.NO_ERROR):
        """Takes no more streams. Those up to `last_stream`, by default all, carry on."""
        with self.changed:
            self._going_away = True
            last = self.h2.highest_inbound_stream_id if last_stream is None else last_stream
            self.send_raw(GoAwayFrame(last_stream_id=last, error_code=code).serialize())

    def set_max_streams(self, count):
        with self.changed:
            self._max_streams = count
            self.send_raw(
                SettingsFrame(settings={SettingCodes.MAX_CONCURRENT_STREAMS: count}).serialize())

    def send_raw(self, data):
        with self.changed:
            self.connection.send(data)

    @contextlib.contextmanager
    def sending(self):
        """Gives the h2 state machine, and afterwards writes what it has queued."""
        with self.changed:
            try:
                yield self.h2
            except h2.exceptions.NoSuchStreamError as error:
                raise Truncated("the stream is closed") from error
            if data := self.h2.data_to_send():
                self.connection.send(data)

    def _greet(self):
        with self.sending() as machine:
            machine.local_settings = Settings(
                client=False,
                initial_values={SettingCodes.MAX_CONCURRENT_STREAMS: self._max_streams})
            machine.initiate_connection()
            # h2 would end the connection over one stream too many, where a server refuses it.
            machine.local_settings = Settings(client=False)
            machine.increment_flow_control_window(1 << 30)

    def _receive(self):
        with self.sending() as machine:
            self.connection.sock.setblocking(False)
            try:
                data = self.connection.read_some()
            except ssl.SSLWantReadError:
                return True
            finally:
                self.connection.sock.setblocking(True)
            events = [] if self.deaf else machine.receive_data(data)
            for event in events:
                self._handle(event)
            self.changed.notify_all()
        return data and not any(isinstance(e, h2.events.ConnectionTerminated) for e in events)

    def _handle(self, event):
        stream = self.streams.get(getattr(event, "stream_id", None))
        if isinstance(event, h2.events.RequestReceived):
            self._open_stream(event)
        elif isinstance(event, h2.events.RemoteSettingsChanged):
            self.settings.update({code: change.new_value
                                  for code, change in event.changed_settings.items()})
        elif isinstance(event, h2.events.PingReceived):
            self.pings += 1
        elif isinstance(event, h2.events.StreamReset):
            assert event.remote_reset, f"keepwarm broke the rules of a stream: {event}"
            self.resets.append(event.error_code)
            if stream:
                stream.cancelled = True
        elif stream:
            stream.inbox.append(event)

    def _open_stream(self, event):
        # Streams that came in the same read are already open in h2, but are later than this one.
        earlier = sum(stream.open and number < event.stream_id
                      for number, stream in self.h2.streams.items())
        if self._going_away or earlier >= self._max_streams:
            self.refused += 1
            with contextlib.suppress(h2.exceptions.ProtocolError):
                self.h2.reset_stream(event.stream_id, ErrorCodes.REFUSED_STREAM)
            return
        pseudo = {name: value for name, value in event.headers if name.startswith(":")}
        fields = [(name, value) for name, value in event.headers if name not in pseudo]
        request = Request(pseudo[":method"], pseudo[":path"], "2", fields)
        request.pseudo = pseudo
        stream = self.streams[event.stream_id] = Http2Exchange(self, event.stream_id, request)
        spawn(self.origin.guarded, self.origin.take_step(stream), stream)


class Http2Exchange(BaseExchange):
    """One stream. Beyond BaseExchange it has `session`, `stream_id`, and the methods below."""

    def __init__(self, session, stream_id, request):
        super().__init__(session.origin, session.connection, request)
        self.session, self.stream_id = session, stream_id
        self.inbox = collections.deque()
        self.cancelled = False

    def send_fields(self, fields, end=False):
        """A HEADERS frame with exactly these fields."""
        with self._sending() as machine:
            encoded = [(to_bytes(name), to_bytes(value)) for name, value in pairs(fields)]
            machine.send_headers(self.stream_id, encoded, end_stream=end)

    def reset_stream(self, code=ErrorCodes.INTERNAL_ERROR):
        with self._sending() as machine:
            machine.reset_stream(self.stream_id, code)

    def body_pieces(self):
        while not self.request.complete:
            with self._sending(once=lambda: self.inbox) as machine:
                event = self.inbox.popleft()
                if isinstance(event, h2.events.DataReceived):
                    machine.acknowledge_received_data(event.flow_controlled_length, self.stream_id)
            if isinstance(event, h2.events.DataReceived):
                yield event.data
            elif isinstance(event, h2.events.TrailersReceived):
                self.request.trailers = list(event.headers)
            elif isinstance(event, h2.events.StreamEnded):
                self.request.complete = True

    def send_head(self, status, headers=()):
        self.send_fields([(":status", status), *_in_lower_case(headers)])

    def send_body(self, data):
        rest = memoryview(b"" if self.request.method == "HEAD" else to_bytes(data))
        while rest:
            with self._sending(once=self._window) as machine:
                size = min(self._window(), machine.max_outbound_frame_size)
                machine.send_data(self.stream_id, bytes(rest[:size]))
            rest = rest[size:]

    def send_padded(self, data, padding):
        with self._sending(once=lambda: self._window() > len(data) + padding) as machine:
            machine.send_data(self.stream_id, data, pad_length=padding)

    def end(self, trailers=()):
        if trailers:
            self.send_fields(_in_lower_case(trailers), end=True)
        else:
            with self._sending() as machine:
                machine.end_stream(self.stream_id)

    def abandoned(self):
        return self.cancelled or self.connection.closed

    def _window(self):
        return max(self.session.h2.local_flow_control_window(self.stream_id), 0)

    @contextlib.contextmanager
    def _sending(self, once=lambda: True):
        with self.session.sending() as machine:
            self.session.changed.wait_for(lambda: self.abandoned() or once())
            if self.abandoned():
                raise Truncated("the stream is closed")
            yield machine


def _in_lower_case(headers):
    return [(name.lower(), value) for name, value in pairs(headers)]
