"""A user whom a rule leaves out goes on to the next rule with the very same pattern."""

import pytest

from support import format_request, run_cli, wait_until
from support.interception import HOST, call, intercepting, shared_ca, trusting
from support.users import NAMELESS, NOBODY, WWW_DATA, as_user, needs_root

pytestmark = needs_root


@pytest.fixture
def rules(make_origin):
    """rules((match, users)...) gives rules that each lead to an origin of their own."""
    def make(*pairs):
        return [{"match": match, "users": users, "connect_to": make_origin().authority}
                for match, users in pairs]
    return make


def status_as(user, proxy, url=f"http://{HOST}/", port=None):
    with as_user(user):
        return proxy.connect(port).get(url).status


def test_each_user_has_a_certificate_of_its_own_for_one_host(keepwarm, make_origin, ca):
    origin = make_origin(tls=ca.server_context(require_client_cert=True))
    config, app = intercepting(origin), trusting(shared_ca())
    config["upstreams"] = [
        {**config["upstreams"][0], "users": [user], "tls": {
            "ca_file": ca.file, **dict(zip(["cert_file", "key_file"], ca.issue(f"u{user}.test")))}}
        for user in (WWW_DATA, NOBODY)]
    proxy = keepwarm(config)
    for _ in "before a reload", "after it":
        for user in WWW_DATA, NOBODY:
            with as_user(user):
                assert call(proxy, app) == "pooled"
            shown = origin.requests[-1].connection.client_certificate
            assert shown["subjectAltName"] == (("DNS", f"u{user}.test"),)
        assert proxy.reload(config).status == 200
    assert proxy.connect().tunnel(f"{HOST}:443").status == 403
    assert "never gets this far" not in proxy.log()


def test_one_user_is_tunnelled_and_the_rest_are_pooled(keepwarm, tls_origin, ca):
    config, app = intercepting(tls_origin, tls={"ca_file": ca.file}), trusting(ca, shared_ca())
    config["upstreams"].insert(0, {"match": HOST, "users": [NOBODY],
                                   "connect_to": tls_origin.authority})
    proxy = keepwarm(config)
    with as_user(NOBODY):
        assert call(proxy, app) == "tunnelled"
    assert call(proxy, app) == "pooled"
    shown = run_cli("check", "-c", proxy.config_file, f"https://{HOST}/")
    assert [line.split()[1] for line in shown.stdout.splitlines()
            if line.startswith("requests:")] == ["tunnelled", "intercepted"]


def test_a_wider_pattern_is_not_the_same(keepwarm, rules):
    proxy = keepwarm({"upstreams": rules((HOST, [NOBODY]), (f"{HOST}:80", "any"),
                                         ("*.example.test", "any"), (HOST, [WWW_DATA]))})
    assert [status_as(user, proxy) for user in (NOBODY, WWW_DATA, NAMELESS)] == [200, 200, 403]


def test_it_goes_on_from_a_drop_in_and_from_an_own_port(keepwarm, rules, origins, free_port,
                                                        tmp_path):
    port = free_port()
    first, second = rules((HOST, [NOBODY]), (HOST, "any"))
    (tmp_path / "first.yaml").write_text(str({"upstreams": [{**first, "listen": port}]}))
    proxy = keepwarm({"include": tmp_path / "first.yaml", "upstreams": [second]})
    assert [status_as(user, proxy, port=door) for user in (NOBODY, WWW_DATA)
            for door in (None, port)] == [200] * 4
    assert [len(origin.requests) for origin in origins] == [2, 2]


def test_closing_early_does_not_get_a_user_the_next_rule(keepwarm, rules, origins):
    proxy = keepwarm({"upstreams": rules((HOST, [NOBODY]), (HOST, "any"))})
    with proxy.paused(), as_user(NOBODY):
        proxy.connect().send(format_request("POST", f"http://{HOST}/", body=b"x")).close()
    wait_until(lambda: proxy.total()["errors"]["http_request_denied"] == 1)
    assert origins[1].opened == 0
