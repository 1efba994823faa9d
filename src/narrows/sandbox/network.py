"""Telling the programs in a sandbox about its one way out."""

import base64
import json
import re
import ssl
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from narrows.sandbox.spec import INSIDE, KERNEL_HOST, Spec

EGRESS_PORT, MODEL_PORT = 3128, 3129
PROXY = f"http://{KERNEL_HOST}:{EGRESS_PORT}"
MODEL = f"http://{KERNEL_HOST}:{MODEL_PORT}"
ROOTS = f"{INSIDE}/roots.pem"
ROOT_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "REQUESTS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "npm_config_cafile"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT"),
)
BROWSER_POLICIES = ("/etc/chromium/policies/managed", "/etc/opt/chrome/policies/managed")
LOOPBACK = re.compile(r"(^|[ /])(localhost|127\.0\.0\.1|\[::1])([:/]|$)")
_TUNNEL = re.compile(r"([\w.-]*[A-Za-z][\w.-]*|127\.0\.0\.1):(\d+)", re.ASCII)
_MOST_TUNNELS = 100
NO_KEY = "narrows-holds-the-key"  # clients will not start without one


def with_egress(spec: Spec, authority: str, agent_rules: Sequence[str] | None) -> Spec:
    """Add the egress proxy, which signs with the certificate `authority`."""
    # An agent's loopback is its own, for its test servers, unless a rule names the host's.
    named = agent_rules is None or any(map(LOOPBACK.search, agent_rules))
    direct = [KERNEL_HOST] if named else [KERNEL_HOST, "localhost", "127.0.0.1", "::1"]
    proxies = {"HTTP_PROXY": PROXY, "HTTPS_PROXY": PROXY, "NO_PROXY": ",".join(direct)}
    browser = {
        "ProxySettings": {
            "ProxyMode": "fixed_servers",
            "ProxyServer": PROXY,
            "ProxyBypassList": ";".join(["<-loopback>", KERNEL_HOST] if named else []),
        },
        "CACertificates": [base64.b64encode(ssl.PEM_cert_to_DER_cert(authority)).decode()],
        "PasswordManagerEnabled": False,
        "BrowserSignin": 0,
        "ComponentUpdatesEnabled": False,
    }
    system = ssl.get_default_verify_paths().cafile
    return replace(
        spec,
        ports=(*spec.ports, EGRESS_PORT),
        env={
            **spec.env,
            **proxies,
            **{name.lower(): value for name, value in proxies.items()},
            **dict.fromkeys(ROOT_VARIABLES, ROOTS),
            "NODE_USE_ENV_PROXY": "1",
        },
        files={
            **spec.files,
            ROOTS: authority.encode() + (Path(system).read_bytes() if system else b""),
            **{f"{each}/narrows.json": json.dumps(browser).encode() for each in BROWSER_POLICIES},
        },
    )


def with_tunnels(spec: Spec, rules: Sequence[str]) -> Spec:
    """Database drivers know no proxy, so each HOST:PORT gets an address inside that leads to it."""
    addresses, tunnels = dict.fromkeys(("localhost", "127.0.0.1"), "127.0.0.1"), {}
    for rule in [*filter(None, (_TUNNEL.fullmatch(r.strip()) for r in rules))][:_MOST_TUNNELS]:
        address = addresses.setdefault(rule[1].lower(), f"127.0.1.{len(addresses)}"), int(rule[2])
        if address[1] >= 1024:  # to listen on a lower port takes a capability
            tunnels[address] = rule[0]
    if spec.tier != "process":
        return spec
    return replace(spec, tunnels={name: address for address, name in tunnels.items()})


def with_model(spec: Spec) -> Spec:
    """Add the model proxy."""
    env = {
        "ANTHROPIC_BASE_URL": MODEL,
        "ANTHROPIC_AUTH_TOKEN": NO_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "OPENAI_BASE_URL": f"{MODEL}/v1",
        "OPENAI_API_KEY": NO_KEY,
    }
    return replace(spec, ports=(*spec.ports, MODEL_PORT), env={**env, **spec.env})
