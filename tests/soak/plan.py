"""What happens to each request. The seed fixes every plan, though not how they interleave."""

import functools
import random
import time
import typing

NOISE = random.Random(0).randbytes(1 << 19)
PHASES = ("request head", "request body", "waiting", "response head", "response body", "after")
HARMLESS = ("pause", "dribble")
REPLAY_LIMIT = 64 << 10


class Route(typing.NamedTuple):
    """On a `hostile` route, a fault may take other requests with it, and time-outs are short.

    Elsewhere a request that has no fault of its own must succeed.
    """

    name: str
    protocol: str
    tls: bool
    hostile: bool
    weight: int
    settings: dict = {}

    @property
    def host(self):
        return f"www.{self.name}.example.test"


NARROW = {"max_per_route": 2, "max_requests": 50}
CRAMPED = {**NARROW, "max_pending": 3, "lease_timeout": "50ms"}
VALIDATING = {"validate_after_inactivity": "5ms", "validate_request": "HEAD /health"}
ROUTES = [
    Route("plain", "1.1", False, False, 22),
    Route("narrow", "1.1", False, False, 10, {**NARROW, "reuse_order": "fifo"}),
    Route("tls", "1.1", True, False, 12, {"intercept": True, "ttl": "2s"}),
    Route("opaque", "1.1", True, False, 4),
    Route("h2", "2", False, False, 5, {"max_requests": 500}),
    Route("h2-tls", "2", True, False, 8, {"intercept": True, "http_version": "auto", "ttl": "2s"}),
    Route("bad", "1.1", False, True, 20, {"idle_timeout": "100ms"}),
    Route("bad-cramped", "1.1", False, True, 6, CRAMPED),
    Route("bad-tls", "1.1", True, True, 8, {"intercept": True, "min_idle": 2, **VALIDATING}),
    Route("bad-h2", "2", False, True, 4, {**VALIDATING, "min_idle": 1}),
    Route("bad-h2-tls", "2", True, True, 6, {"intercept": True, **NARROW}),
]
WEIGHTED_ROUTES = [route for route in ROUTES for _ in range(route.weight)]


class Fault(typing.NamedTuple):
    kind: str = ""
    phase: str = ""
    where: float = 0.0  # how far into the phase, from 0 to 1

    def offset(self, head_length, total_length):
        """A place in a message's head or body, always before its end."""
        in_body = self.phase.endswith("body") and total_length > head_length
        start, end = (head_length, total_length) if in_body else (0, head_length)
        return start + int(self.where * (end - start))

    @property
    def is_harmless(self):
        return not self.kind or self.kind in HARMLESS


class Plan:
    """A name that ends with "+" is a well-behaved request, pipelined behind another."""

    def __init__(self, seed, name):
        chance = random.Random(f"{seed}/{name}")
        follower = name.endswith("+")
        self.name = name
        self.route = chance.choice(WEIGHTED_ROUTES)
        self.way = "keep-alive" if follower else self._choose_way(chance)
        self.method = chance.choice(["GET"] * 5 + ["POST"] * 4 + ["PUT", "HEAD"])
        uploads = self.method in ("POST", "PUT")
        self.request_body = self._body(chance, small=follower) if uploads else None
        self.request_chunked = uploads and self.way != "http/1.0" and chance.random() < 0.3
        self.response_body = self._body(chance)
        self.response_framing = chance.choices(
            ["length", "chunked", "close"], [70, 29, self.way != "tunnel"])[0]
        self.interim = chance.random() < 0.03
        self.client = Fault() if follower else self._choose_client_fault(chance)
        self.origin = Fault() if follower else self._choose_origin_fault(chance)
        self.origin_relents = chance.random() < 0.5  # a replay finds it well

    @property
    def cuts_request_short(self):
        return self.client.phase.startswith("request") and not self.client.is_harmless

    @property
    def must_succeed(self):
        origin_copes = self.origin.is_harmless or self.origin.phase == "after"
        return origin_copes and not self.route.hostile and not self.cuts_request_short

    def was_refused_beyond_replay(self, response):
        """Another request's GOAWAY turned it away, once its body was no longer held."""
        return (len(self.request_body or b"") > REPLAY_LIMIT and bool(response.error)
                and "refused the request by GOAWAY" in response.text)

    def check_head(self, response):
        assert response.error or response.header("X-Name") == self.name, f"misdelivered: {response}"

    def check_body(self, response):
        """A body may end short, if the client can tell. What there is of it must be right."""
        expected = self.response_body[:None if response.complete else len(response.body)]
        assert response.error or response.body == expected, (
            f"corrupted, or short in silence: {len(response.body)} bytes in {response}")

    def __str__(self):
        sizes = [len(body or b"") for body in (self.request_body, self.response_body)]
        return (f"request {self.name} ({self.way} {self.method} to {self.route.name}, "
                f"{sizes[0]} bytes up{', chunked' * self.request_chunked}, {sizes[1]} down by "
                f"{self.response_framing}, client {self.client[:2]}, origin {self.origin[:2]})")

    def _choose_way(self, chance):
        if self.route.name == "opaque":
            return "tunnel"
        if self.route.tls and self.route.protocol == "2" and chance.random() < 0.6:
            return "http/2"
        if self.route.settings.get("intercept") and chance.random() < 0.3:
            return "intercepted"
        return chance.choices(["keep-alive", "one-shot", "http/1.0", "pipelined"], [85, 7, 4, 4])[0]

    def _body(self, chance, small=False):
        """It starts with the request's name. Large ones outgrow buffers and the replay limit."""
        limit = chance.choices([0, 300, 20_000, 400_000], [4, 90, 5.5, 0.5 * (not small)])[0]
        start = chance.randrange(len(NOISE) - limit)
        return self.name.encode() + NOISE[start:start + chance.randrange(limit)] if limit else b""

    def _choose_client_fault(self, chance):
        if chance.random() > 0.05 or self.way == "pipelined":
            return Fault()
        kinds = [*HARMLESS, "close", "reset", "half-close"]
        if self.route.hostile and "max_per_route" not in self.route.settings:
            kinds += ["stall"] * (chance.random() < 0.3)
        return Fault(chance.choice(kinds), chance.choice(PHASES[:-1]), chance.random())

    def _choose_origin_fault(self, chance):
        if chance.random() > 0.05:
            return Fault()
        phase = chance.choice(PHASES[1:])
        if phase == "after":
            kinds = ["retire"] + ["close", "reset", "half-close", "surplus"] * self.route.hostile
        elif self.route.protocol == "2":
            kinds = [*HARMLESS, "cancel", "cancel", "refuse"]
            kinds += ["close", "reset", "half-close"] * self.route.hostile
        elif self.response_framing == "close":  # where a FIN would be a proper end
            kinds = [*HARMLESS, "reset"]
        else:
            kinds = [*HARMLESS, "close", "reset", "half-close"]
        if phase != "after" and self.route.hostile and chance.random() < 0.1:
            kinds = ["stall"]
        return Fault(chance.choice(kinds), phase, chance.random())


plan_of = functools.lru_cache(maxsize=1024)(Plan)


def pieces_of(body, count=3):
    size = len(body) // count + 1
    return [body[start:start + size] for start in range(0, len(body), size)]


def send_slowly(send, data, kind):
    """After a pause; or a byte at a time at first, each in a segment of its own."""
    dribbled = min(len(data), 8) if kind == "dribble" else 0
    for index in range(dribbled):
        send(data[index:index + 1])
        time.sleep(0.0005)
    pause(kind)
    send(data[dribbled:])


def pause(kind):
    time.sleep(0.02 if kind == "pause" else 0)
