"""/metrics and the alert rules, checked with Prometheus's own tools."""

import contextlib
import json
import re
import subprocess
from string import Template
from urllib.parse import urlencode

import yaml

from support import ROOT, Client, respond, wait_until
from support.metrics import Metrics
from support.ports import accepts

HOSTILE_NAME = 'a"b\\c} 1 <i>é'


def promtool(*args, **options):
    result = subprocess.run(["promtool", *args], text=True, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def visit(proxy, hosts):
    """Makes a route for each host, none of which can be reached."""
    client = proxy.connect()
    for host in hosts:
        assert client.get(f"http://{host}/").status == 502


def test_metrics_agree_with_stats_and_pass_promtool(origin, keepwarm, free_port):
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "name": HOSTILE_NAME}],
                      "defaults": {"max_per_route": "off"}})
    assert promtool("check", "metrics", input=Metrics(proxy).text) == ""
    dead = f"http://127.0.0.1:{free_port()}"
    for target in origin, origin, origin, dead:
        proxy.get(target)
    proxy.settle()

    metrics = Metrics(proxy)
    assert promtool("check", "metrics", input=metrics.text) == ""
    assert proxy.route(origin)["rule"] == HOSTILE_NAME
    expected = {"pool_leased": 0, "pool_available": 1, "pool_pending": 0, "pool_streams": 0,
                "pool_max": float("inf"), "requests_total": 3, "connections_opened_total": 1,
                "connections_reused_total": 2, "lease_wait_seconds_count": 3,
                "connect_seconds_count": 1, "response_seconds_count": 3,
                "response_seconds_sum": proxy.route(origin)["response"]["seconds"]}
    ours = {"route": origin.route, "rule": HOSTILE_NAME}
    assert {name: metrics.value(name, **ours) for name in expected} == expected
    buckets = [value for _, value in metrics.series("response_seconds_bucket", **ours)]
    assert buckets == sorted(buckets) and buckets[-1] == 3
    assert metrics.value("errors_total", route=dead, type="connection_refused") == 1


def test_route_labels_are_capped_and_named_hosts_keep_theirs(keepwarm):
    named = [f"named{n}.test" for n in range(110)]
    proxy = keepwarm({"upstreams": [{"match": named}]})
    visit(proxy, [f"crawled{n}.test" for n in range(230)])
    first = Metrics(proxy)
    assert len(first.series("requests_total")) == 200 + 1
    assert first.value("requests_total", route="other") == first.value("routes_unlabelled") == 30

    visit(proxy, named + ["crawled0.test", "crawled229.test"])
    second = Metrics(proxy)
    assert len(second.series("requests_total")) == 300 + 1
    assert second.value("requests_total", route="http://named0.test:80") == 1
    assert second.value("requests_total", route="http://crawled0.test:80") == 2
    assert sum(value for _, value in second.series("requests_total")) == proxy.total()["requests"]


def test_forgetting_routes_makes_no_counter_jump_or_fall(keepwarm, free_port):
    proxy = keepwarm({"upstreams": [{"match": "*", "connect_to": f"127.0.0.1:{free_port()}"}]})
    visit(proxy, [f"early{n}.test" for n in range(210)] * 2)
    assert Metrics(proxy).value("requests_total", route="other") == 10 * 2

    visit(proxy, [f"late{n}.test" for n in range(2100)])
    metrics = Metrics(proxy)
    assert not metrics.series("requests_total", route="http://early0.test:80")
    assert metrics.value("requests_total", route="other") == 10 * 2 + 2100 - 200


def test_two_names_of_one_address_make_one_series(origin, dns, keepwarm):
    names = ["a.test", "b.test"]
    for name in names:
        dns.set(name, "127.0.0.1")
    proxy = keepwarm({"defaults": {"ttl": 0}, "upstreams": [
        {"match": "api.test", "connect_to": [f"{name}:{origin.port}" for name in names]}]})
    assert {proxy.get("http://api.test/").status for _ in range(4)} == {200}
    assert Metrics(proxy).value("backend_ejected", address=origin.authority) == 0


def test_buffered_bytes_follow_a_request_that_waits(black_hole, keepwarm):
    proxy = keepwarm({"limits": {"max_buffered": "64MiB"}})
    target = f"http://127.0.0.1:{black_hole.port}/"
    client = proxy.start_request("GET", target, headers={"X-Large": "x" * 20000})
    wait_until(lambda: proxy.stats()["buffered_bytes"] >= 20000)
    metrics = Metrics(proxy)
    assert metrics.value("buffered_bytes") >= 20000
    assert metrics.value("max_buffered_bytes") == 64 << 20
    client.give_up("reset")
    wait_until(lambda: proxy.stats()["buffered_bytes"] == 0)


def test_reloads_are_counted(proxy):
    proxy.reload()
    proxy.reload({"no_such_key": 1})
    metrics = Metrics(proxy)
    assert [value for _, value in metrics.series("reloads_total")] == [1, 1]
    assert metrics.value("last_reload_successful") == 0


def test_max_clients_is_the_limit_in_force(keepwarm):
    assert 0 < Metrics(keepwarm(prefix=["prlimit", "--nofile=300"])).value("max_clients") < 300


def test_prometheus_scrapes_it_and_answers_each_query_of_the_grafana_dashboard(
        make_origin, ca, keepwarm, free_port, tmp_path, cleanup):
    origin, troubled = make_origin(), make_origin()
    troubled.default = respond(429, headers={"Connection": "close"})
    cert, key = ca.issue()
    proxy = keepwarm({"log": {"level": "error"}, "upstreams": [
        {"match": origin.authority, "name": HOSTILE_NAME},
        {"match": "bank.test", "tls": {"cert_file": cert, "key_file": key}}]})
    for _ in range(3):
        proxy.get(origin)
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({
        "rule_files": [str(ROOT / "conf/alerts.yml")],
        "scrape_configs": [{"job_name": "keepwarm", "scrape_interval": "500ms",
                            "static_configs": [{"targets": [proxy.admin_address]}]}]}))
    port = free_port()
    server = cleanup.enter_context(subprocess.Popen(
        ["prometheus", f"--config.file={tmp_path}/prometheus.yml",
         f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address=127.0.0.1:{port}"]))
    cleanup.callback(server.kill)

    def query(text):
        with Client(port) as client:
            reply = client.get(f"/api/v1/query?{urlencode({'query': text})}",
                               headers={"Host": "localhost"})
        assert reply.status in (200, 503), f"{text}: {reply.text}"
        return reply.status == 200 and json.loads(reply.text)["data"]["result"]

    [series] = wait_until(lambda: accepts(port) and query("keepwarm_connections_reused_total"),
                          timeout=60)
    assert (series["metric"]["rule"], series["value"][1]) == (HOSTILE_NAME, "2")

    dashboard = json.loads((ROOT / "conf/grafana.json").read_text())
    variables = {"instance": ".*", "route": ".*", "__rate_interval": "1m", "__range": "1h"}
    waiting = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    # A variable's query must give its label some value.
    waiting += [re.sub(r"label_values\((.*), (\w+)\)",
                       r"count by (\2) (\1) unless on (\2) vector(0)", each["query"])
                for each in dashboard["templating"]["list"] if each["type"] == "query"]
    assert len(waiting) > 20

    def all_give_a_number():
        for target in origin, troubled, "http://unknown.test/":
            proxy.get(target)
        waiting[:] = [text for text in waiting if not any(
            each["value"][1] != "NaN" for each in query(Template(text).substitute(variables)))]
        return not waiting

    with contextlib.suppress(AssertionError):
        wait_until(all_give_a_number)
    assert all_give_a_number(), waiting


def test_alert_rules_fire_when_they_should():
    assert "SUCCESS" in promtool("test", "rules", ROOT / "tests/admin/alerts_test.yml")


def test_the_alerts_and_the_manual_name_the_metrics_that_exist(proxy):
    served = set(re.findall(r"# TYPE (\w+)", Metrics(proxy).text))
    assert set(re.findall(r"keepwarm_\w+", (ROOT / "conf/alerts.yml").read_text())) <= served
    assert set(re.findall(r"`(keepwarm_\w+)`", (ROOT / "docs/admin.md").read_text())) == served
