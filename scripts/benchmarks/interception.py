"""Contenders that end the app's TLS. Apps trust only their signers, so a tunnelled call fails."""

import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from .lab import Lab, Process
from .proxies import Setup, keepwarm_with, log_settings, start_proxies
from .scripted_origin import HOST


@dataclass(frozen=True)
class Contender:
    process: Process
    by_proxy: bool  # or else the app connects to it as if it were the origin
    signer: Path | None = None


def intercepting(lab: Lab, setup: Setup, threads: int | str = "auto") -> Contender:
    folder = lab.folder / "wildcard-ca"
    if not folder.exists():
        subprocess.run([lab.options.binary, "ca", "init", "--dir", folder, "*.example.test"],
                       check=True, capture_output=True)
    version = "mirror" if setup.http2_apps else "2" if setup.has_http2 else "1.1"
    return Contender(keepwarm_with(lab, {
        **log_settings(lab, setup),
        "ca": {"cert_file": str(folder / "ca.pem"), "key_file": str(folder / "ca.key")},
        "limits": {"tls_threads": threads},
        "upstreams": [{"match": "*.example.test", "intercept": "always",
                       "connect_to": f"{setup.address}:{setup.port}",
                       "tls": {"ca_file": lab.ca.file},
                       "http_version": version}]}),
        True, folder / "ca.pem")


def start_ending_tls(lab: Lab, setup: Setup) -> dict[str, Contender]:
    """The peers end TLS on their own port, so only keepwarm pays for a CONNECT."""
    pem = lab.folder / "p256.pem"
    subprocess.run(["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-subj", f"/CN={HOST}", "-keyout", pem, "-out", pem],
                   check=True, capture_output=True)
    peers = start_proxies(lab, replace(setup, certificate=pem))
    return {"keepwarm": intercepting(lab, setup),
            **{name: Contender(peer, False, pem) for name, peer in peers.items()}}
