"""Starts each peer at its fastest setting that does its job. Their pins are beside this file."""

import secrets
from subprocess import Popen

from msgspec import json

from benchmarks.bench import PROGRAMS, PYTHON, REPOSITORY, Bench
from benchmarks.clients import Http, Mcp, Pipes

_TOOLS = REPOSITORY / ".tools"
_QUIET = {"OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}
_FASTMCP = (_TOOLS / "fastmcp/bin/python", PROGRAMS / "fastmcp_proxy.py")
_FASTMCP_SETTINGS = _QUIET | {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
_CONTEXTFORGE_OFF = (
    "RATE_LIMITING_ENABLED",
    "COMPRESSION_ENABLED",
    "MCPGATEWAY_CATALOG_ENABLED",
    "TOKEN_USAGE_LOGGING_ENABLED",
    "DB_METRICS_RECORDING_ENABLED",
    "METRICS_AGGREGATION_ENABLED",
    "CPEX_CONTROL_TELEMETRY_ENABLED",
    "OTEL_ENABLE_OBSERVABILITY",
    "PASSWORD_CHANGE_ENFORCEMENT_ENABLED",
)
_CONTEXTFORGE_SECRETS = (
    "JWT_SECRET_KEY",
    "AUTH_ENCRYPTION_SECRET",
    "BASIC_AUTH_PASSWORD",
    "PLATFORM_ADMIN_PASSWORD",
    "DEFAULT_USER_PASSWORD",
)


def agentmesh(bench: Bench) -> Mcp:
    command = (_TOOLS / "agentmesh/bin/agentmesh", "proxy", "--policy", "moderate", "--no-footer")
    server = (f"--target={PYTHON}", f"--target={PROGRAMS / 'echo.py'}")
    return Mcp(Pipes(bench.start(*command, *server, **_QUIET)))


def fastmcp_on_stdio(bench: Bench) -> Mcp:
    return Mcp(Pipes(bench.start(*_FASTMCP, PROGRAMS / "echo.py", **_FASTMCP_SETTINGS)))


def fastmcp(bench: Bench, upstream: str) -> tuple[str, Popen]:
    url, process = bench.listening(*_FASTMCP, upstream, "{port}", **_FASTMCP_SETTINGS)
    return f"{url}/mcp", process


def contextforge(bench: Bench, upstream: str) -> tuple[str, str, Popen]:
    """Its URL and a token. It lists the upstream's tools as echo-NAME."""
    settings = {
        **_QUIET,
        **dict.fromkeys(_CONTEXTFORGE_OFF, "false"),
        **{name: f"aA1!{secrets.token_urlsafe(32)}" for name in _CONTEXTFORGE_SECRETS},
        "DATABASE_URL": f"sqlite:///{bench.folder}/contextforge.db",
        "CACHE_TYPE": "memory",
        "SSRF_ALLOW_LOCALHOST": "true",
    }
    programs = _TOOLS / "contextforge/bin"
    options = "--host 127.0.0.1 --port {port} --no-access-log --timeout-keep-alive 600"
    url, process = bench.listening(programs / "mcpgateway", *options.split(), **settings)
    mint = "-m mcpgateway.utils.create_jwt_token --username admin@example.com --admin --exp 60"
    token = bench.run(programs / "python", *mint.split(), **settings).split()[-1]
    server = {"name": "echo", "url": upstream, "transport": "STREAMABLEHTTP"}
    Http(f"{url}/gateways", token).ask(json.encode(server))
    return f"{url}/mcp/", token, process


def tenuo(bench: Bench) -> Pipes:
    return Pipes(bench.start(_TOOLS / "tenuo/bin/python", PROGRAMS / "tenuo_authorize.py"))
