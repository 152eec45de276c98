"""`keep_host` routes by the URL, but sends the app's own Host."""

import yaml

from support import both_protocols

SHOP = {"Host": "Shop.test:81"}


@both_protocols
def test_host_is_replaced_unless_it_is_kept(make_origin, keepwarm, dns):
    kept, replaced = make_origin(), make_origin()
    proxy = keepwarm({"upstreams": [{"match": kept.authority, "keep_host": True}]})
    assert [proxy.get(origin, headers=SHOP).status for origin in (kept, replaced)] == [200, 200]
    assert proxy.connect().send(f"GET {kept.url} HTTP/1.0\r\n\r\n").response().status == 200
    assert [request.host for request in kept.requests + replaced.requests] == [
        SHOP["Host"], kept.authority, replaced.authority]
    assert (kept.opened, dns.queries) == (1, [])


def test_a_replaced_host_is_a_finding_whose_advice_works(origin, proxy):
    for same in (origin.authority, origin.host):
        assert proxy.get(origin, headers={"Host": same}).status == 200
    assert proxy.admin_json("/doctor")["findings"] == []

    proxy.get(origin, headers=SHOP)
    [finding] = proxy.admin_json("/doctor")["findings"]
    assert (finding["code"], finding["route"]) == ("host_replaced", origin.route)
    assert proxy.reload(yaml.safe_load(finding["advice"].split("\n\n")[1])).status == 200
    proxy.get(origin, headers=SHOP)
    assert origin.requests[-1].host == SHOP["Host"]


def test_host_is_kept_by_every_door_and_never_chooses_the_certificate(tls_origin, keepwarm, ca,
                                                                      free_port):
    port = free_port()
    proxy = keepwarm({"upstreams": [{
        "match": "api.example.test", "scheme": "https", "keep_host": True, "listen": port,
        "connect_to": tls_origin.authority, "tls": {"ca_file": ca.file}}]})
    tunnel = proxy.connect()
    assert tunnel.tunnel("api.example.test:80").status == 200
    responses = [proxy.get("http://api.example.test/", headers=SHOP), tunnel.get("/", headers=SHOP),
                 proxy.connect(port).get("/", headers=SHOP)]
    assert [response.status for response in responses] == [200] * 3
    assert {request.host for request in tls_origin.requests} == {SHOP["Host"]}
    assert [each.server_name for each in tls_origin.connections] == ["api.example.test"]
    assert tunnel.get("http://other.test/").status == 421
