"""The image, run by podman with the settings of conf/sidecar.yaml. scripts/try-image runs this."""

import contextlib
import json
import os
import re
import subprocess

import pytest
import yaml

from support import ROOT, Client, respond, wait_until
from support.ports import accepts

IMAGE = "localhost/keepwarm"
HOST = "api.example.com"
PROXY_PORT, ADMIN_PORT = 3180, 3181


def podman(*args, check=True):
    result = subprocess.run(["podman", "--runtime=runc", "--cgroup-manager=cgroupfs",
                             "--events-backend=none", *map(str, args)],
                            capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def admin(path):
    with Client(ADMIN_PORT) as client:
        return client.get(path, headers={"Host": "localhost"})


def options_of(container):
    """The manifest's limits and security context, in podman's words."""
    security = container["securityContext"]
    assert security["readOnlyRootFilesystem"] and not security["allowPrivilegeEscalation"]
    memory = container["resources"]["limits"]["memory"].replace("Mi", "m")
    return ["--read-only", "--read-only-tmpfs=false", "--security-opt=no-new-privileges",
            f"--user={security['runAsUser']}", f"--memory={memory}", f"--memory-swap={memory}",
            *(f"--cap-{verb}={name}" for verb, names in security["capabilities"].items()
              for name in names),
            f"--entrypoint={json.dumps(container['command'])}"]


@pytest.fixture
def pod(two_hosts, cleanup, tmp_path, ca):
    """pod(manifest) starts its sidecars on the test's private network, and returns their ids."""
    def start(manifest):
        config_map, deployment = yaml.safe_load_all(manifest)
        folder = tmp_path / "etc"
        folder.mkdir(mode=0o755)
        (folder / "keepwarm.yaml").write_text(config_map["data"]["keepwarm.yaml"])
        ids = []
        for container in deployment["spec"]["template"]["spec"]["initContainers"]:
            ids.append(podman("run", "--detach", "--pull=never", *options_of(container),
                              "--network=host", "--dns=127.0.0.1", "--log-driver=k8s-file",
                              "--ulimit=nofile=4096:4096", "--ulimit=nproc=1024:1024",
                              f"--add-host={HOST}:{two_hosts.OTHER}",
                              f"--volume={folder}:/etc/keepwarm:ro",
                              f"--volume={ca.file}:/ca.pem:ro", "--env=SSL_CERT_FILE=/ca.pem",
                              IMAGE).stdout.strip())
            cleanup.callback(remove, ids[-1])
        wait_until(lambda: accepts(ADMIN_PORT) and admin("/healthz").status == 200)
        return ids

    def remove(container):
        print(podman("logs", container).stderr)
        podman("rm", "--force", "--time=0", container)

    os.chmod(ca.file, 0o644)
    return start


@pytest.fixture
def api(two_hosts, make_origin, ca):
    with two_hosts.on_other_host():
        return make_origin(tls=ca.server_context(HOST), host=two_hosts.OTHER, port=443)


@pytest.fixture
def manifest():
    return (ROOT / "conf/sidecar.yaml").read_text()


def test_image_is_small_and_not_root():
    [image] = json.loads(podman("image", "inspect", IMAGE).stdout)
    print(f"\nThe image is {image['Size'] / 1e6:.1f} MB")
    assert image["Size"] < 25e6 and image["Config"]["User"] == "65532:65532"


def test_main_job(pod, api, manifest):
    [daemon] = pod(manifest)
    for _ in range(20):
        with Client(PROXY_PORT) as app:
            assert app.post(f"http://{HOST}/pay").text == "ok"
    assert (len(api.requests), api.opened) == (20, 1)

    podman("exec", daemon, "keepwarm", "reload")
    assert "first process" in podman("exec", daemon, "keepwarm", "upgrade", check=False).stderr
    podman("stop", daemon)
    assert podman("inspect", "--format={{.State.ExitCode}}", daemon).stdout == "0\n"


def test_optional_container_captures_the_app(pod, make_origin, manifest, two_hosts):
    def post(host):
        with Client((two_hosts.OTHER, 80)) as app:
            return app.post("/pay", headers={"Host": host}).status

    with two_hosts.on_other_host():
        plain = make_origin(host=two_hosts.OTHER, port=80)
    _, capture = pod(re.sub(r"(?m)^#\+", "", manifest))
    wait_until(lambda: "capturing" in podman("logs", capture).stderr)
    assert [post(two_hosts.OTHER) for _ in range(20)] == [200] * 20 and post(HOST) == 403
    assert (len(plain.requests), plain.opened) == (20, 1)


def test_apps_that_do_not_read_stay_within_the_memory_limit(pod, api, manifest):
    api.default = respond(body=b"x" * (8 << 20))
    [daemon] = pod(manifest)
    with contextlib.ExitStack() as apps:
        for _ in range(900):
            apps.enter_context(Client(PROXY_PORT)).send_request(
                "POST", f"http://{HOST}/", body=b"x" * 60_000)
        wait_until(lambda: json.loads(admin("/stats").text)["total"]["pending"] == 880)
        assert podman("inspect", "--format={{.State.Status}}", daemon).stdout == "running\n"
        print("\nMemory:", podman("stats", "--no-stream", "--format={{.MemUsage}}", daemon).stdout)
