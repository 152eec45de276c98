"""What a reload does to the routes and connections that exist already."""

from support import Gate, respond, wait_until
from support.clock import Clock

URL = "http://api.example.test/"
LOGIN = {"Authorization": "NTLM hello"}


def pointing_at(origin):
    return {"upstreams": [{"match": "api.example.test", "connect_to": origin.authority}]}


def test_pinned_connection_closes_when_its_route_leads_elsewhere(make_origin, keepwarm):
    old, new = make_origin(), make_origin()
    proxy = keepwarm(pointing_at(old))
    client = proxy.connect()
    client.get(URL, headers=LOGIN)
    assert proxy.reload(pointing_at(new)).status == 200
    wait_until(lambda: old.open_now == 0)
    client.get(URL)
    assert (len(old.requests), len(new.requests)) == (1, 1)


def test_pinned_connection_finishes_its_request_first(make_origin, keepwarm):
    old, new = make_origin(), make_origin()
    gate = Gate()
    old.script(gate.then(respond(body=b"old")))
    proxy = keepwarm(pointing_at(old))
    client = proxy.start_request("GET", URL, headers=LOGIN)
    gate.wait_for()
    assert proxy.reload(pointing_at(new)).status == 200
    gate.open()
    assert [client.response().text, client.get(URL).text] == ["old", "ok"]
    wait_until(lambda: old.open_now == 0)


def test_removed_rule_does_not_keep_its_config_in_memory(origin, keepwarm):
    def without_the_first(count):
        rules = (f"  - {{match: host{number}.test, deny: false, "
                 f"connect_to: '{origin.authority}'}}\n"
                 for number in range(count, 1000))
        return "defaults: {deny: true}\nupstreams:\n" + "".join(rules)

    def use_and_remove(numbers):
        for number in numbers:
            assert proxy.get(f"http://host{number}.test/").status == 200
            assert proxy.reload(without_the_first(number + 1)).status == 200
        return proxy.resident_bytes()

    proxy = keepwarm(without_the_first(0), env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
    before = use_and_remove(range(6))
    assert use_and_remove(range(6, 26)) - before < 8 << 20
    assert proxy.route("http://host0.test:80", rule="host0.test")["requests"] == 1


def test_idle_age_that_the_old_upstream_survived_says_nothing_of_the_new(make_origin, keepwarm,
                                                                         tmp_path):
    def post_twice(pause):
        proxy.post(URL)
        proxy.settle()
        clock.skip(pause)
        proxy.post(URL)

    old, new, clock = make_origin(), make_origin(), Clock(tmp_path)
    proxy = keepwarm(pointing_at(old), env=clock.env)
    post_twice(pause=30)
    assert proxy.reload(pointing_at(new)).status == 200
    post_twice(pause=10)
    assert new.opened == 2
