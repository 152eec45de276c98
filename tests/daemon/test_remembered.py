"""Every section of the state together: through each kind of restart, and from a stored file."""

import json
import pathlib
import re
import signal
import time

import pytest

from support import raw, respond, wait_until
from support.certs import Authority
from support.interception import HOST, LocalCa, shared_ca, signer_of, trusting
from support.upgrades import adopt_orphans, upgrade  # noqa: F401

# As version 1 of the format was first written. Never change it: later versions must read it whole.
SAMPLE = pathlib.Path(__file__).with_name("state-1.jsonl")
SECTIONS = {"routes", "intercepted_apps", "intercepted_upstreams", "history", "events", "apps"}
PRIVATE = "private.example.test"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state.jsonl"


@pytest.fixture
def config(file):
    return {"state_dir": file.parent, "ca": shared_ca().section,
            "upstreams": [{"match": [HOST, PRIVATE], "name": "vendors", "intercept": True}]}


def records(text):
    return [json.loads(line) for line in text.splitlines()[1:]]


def test_everything_survives_each_kind_of_restart(keepwarm, config, file, make_origin, tls_origin,
                                                  ca, dns, tmp_path):
    def way(host, origin, authorities):
        with proxy.connect() as client:
            assert client.tunnel(f"{host}:{origin.port}").status == 200
            try:
                return signer_of(client.start_tls(trusting(*authorities), host))
            except OSError:
                return "failed"

    def check():
        assert way(HOST, tls_origin, [ca]) == "tunnelled"
        assert way(PRIVATE, private, [private_ca]) == "tunnelled"
        assert [proxy.get(stray).status for _ in range(2)] == [200, 200]
        assert stray.requests[-1].connection is not stray.requests[-2].connection
        history, apps = proxy.admin_json("/history"), proxy.admin_json("/apps")["apps"]
        assert sum(history["total"]["5xx"]) == 5
        assert ("upstream_5xx", sick.route) in {(e["code"], e["route"]) for e in history["events"]}
        assert [app["requests"] for app in apps if app["route"] == sick.route] == [5]
        assert "state" not in re.sub(r"/\S+", "", proxy.log())

    def restart(number):
        proxy.stop(number)
        proxy.start(config, env=env)

    private_ca, env = Authority(tmp_path / "private"), {"SSL_CERT_FILE": ca.file}
    private = make_origin(tls=private_ca.server_context())
    stray, sick = make_origin(), make_origin()
    for host in HOST, PRIVATE:
        dns.set(host, "127.0.0.1")
    proxy = keepwarm(config, env=env)
    sick.default = respond(503)
    assert [proxy.get(sick).status for _ in range(5)] == [503] * 5
    stray.script(raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok" * 2))
    proxy.get(stray)
    assert way(HOST, tls_origin, [ca]) == "failed"
    assert way(PRIVATE, private, [private_ca]) == "tunnelled"
    wait_until(lambda: file.exists() and "certificate_rejected" in file.read_text() and
               {record["section"] for record in records(file.read_text())} == SECTIONS)

    restart(signal.SIGKILL)
    check()
    config["ca"] = LocalCa(tmp_path / "renewed", "*.example.test").section
    assert proxy.reload(config).status == 200
    check()
    restart(signal.SIGTERM)
    check()
    proxy.configure({**config, "state_dir": "off"})
    file.unlink()
    assert upgrade(proxy).wait() == 0
    check()


def recent_sample():
    """The sample, with its moments moved so that the last is a minute ago."""
    text, moment = SAMPLE.read_text(), r"\b1\d{12}\b"
    shift = int(time.time() - 60) * 1000 - max(map(int, re.findall(moment, text)))
    return re.sub(moment, lambda match: str(int(match[0]) + shift), text)


def test_a_file_of_version_1_opens_whole(keepwarm, config, file):
    sample = recent_sample()
    file.write_text(sample)
    proxy = keepwarm(config)
    assert sum(proxy.admin_json("/history")["total"]["5xx"]) == 5
    assert proxy.stop() == 0 and "set aside" not in proxy.log()

    assert {record["section"] for record in records(sample)} == SECTIONS
    again = records(file.read_text())
    for record in records(sample):
        # A series is saved from another first step each time.
        kept = {key: value for key, value in record.items()
                if key not in ("from", "steps", "runs", "columns")}
        assert any(kept.items() <= each.items() for each in again), record


@pytest.mark.parametrize("wrong", [None, -1, 2**63 - 1, "", "\x1b[2J", "x" * 5000, [[]]],
                         ids=lambda value: repr(value)[:8])
def test_a_wrong_value_in_any_member_stops_nothing(keepwarm, config, file, origin, wrong):
    sample = recent_sample()
    file.write_text(sample.splitlines()[0] + "\n" + "".join(
        json.dumps({**record, key: wrong}) + "\n" for record in records(sample) for key in record))
    proxy = keepwarm(config)
    assert proxy.get(origin).status == 200
    assert all(map(proxy.admin_json, ["/stats", "/doctor", "/history", "/apps"]))
