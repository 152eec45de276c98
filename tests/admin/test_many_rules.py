"""No reply is built at once if it grows with the rules."""

import json

from support import run_cli

RULES = 1500


def rules(count):
    return "upstreams:\n" + "".join(f"- match: h{n}.test\n" for n in range(count))


def test_settings_come_in_small_parts_and_outlast_a_reload(keepwarm):
    proxy = keepwarm(rules(RULES))
    printed = run_cli("check", "-c", proxy.config_file, "--json").stdout
    reader = proxy.connect(proxy.admin_port)
    head = reader.send_request("GET", "/config", {"Host": "localhost"}).response_head()
    assert proxy.reload(rules(1)).status == 200
    assert head.header("Transfer-Encoding") == "chunked"
    assert reader.read_body(head).text == printed
    assert len(json.loads(printed)["upstreams"]) == RULES
    assert len(proxy.admin_json("/config")["upstreams"]) == 1


def test_exec_does_not_ask_for_the_rules(keepwarm, tmp_path):
    proxy = keepwarm(rules(RULES))
    settings = proxy.admin_json("/config?upstreams=off")
    assert "upstreams" not in settings and settings["listen"] == [f"127.0.0.1:{proxy.port}"]
    result = proxy.cli("exec", "--dir", tmp_path, "--", "printenv", "http_proxy")
    assert result.stdout == proxy.url + "\n"


def test_stats_of_many_routes_come_in_parts(keepwarm):
    proxy = keepwarm({"defaults": {"deny": True}})
    client = proxy.connect()
    for n in range(RULES):
        assert client.get(f"http://h{n}.test/").status == 403
    assert proxy.admin("/stats").header("Transfer-Encoding") == "chunked"
    assert len(proxy.stats()["routes"]) == RULES
    assert len(json.loads(proxy.cli("stats", "--json").stdout)["routes"]) == RULES
