"""Network rules, such as "GET packages.example.com", as the permits that `decide` judges."""

import re
from ipaddress import ip_network

from narrows.config.patterns import read_pattern
from narrows.contract.bundle import Bundle, Credential, Network
from narrows.contract.constraint import ANYTHING, Constraint, Option
from narrows.contract.grant import Permit
from narrows.contract.kinds import Place
from narrows.contract.manifest import Argument, Secret, Stated, Tool
from narrows.contract.pattern import Pattern

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "UPGRADE")

_RULE = re.compile(
    r"(?:(?P<methods>[A-Za-z, ]+)\s)?(?:(?P<scheme>https?)://)?"
    r"(?P<host>\*|(?:\*\.)?[^\s/:@*?#,\[\]\\]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>\d+))?"
    r"(?P<path>/[^\s?#]*)?"
)
_HEADER = re.compile(r"(?!(host|content-length|transfer-encoding)$)[\w-]+", re.ASCII | re.I)

# `sends` is content that no rule spells out, so no request counts as fixed by the grant (I3).
_ARGUMENTS = {"method": Argument(), "url": Argument("url"), "sends": Argument("content")}
TOOLS = (
    Tool(server="network", name="request", risk="R1", meter="requests", arguments=_ARGUMENTS),
    # A server with a network is itself a destination, and so is the `url` of a call to one.
    # The task's classes were judged there. On its own connections, those of its mounts are.
    Tool(
        server="network",
        name="server",
        risk="R1",
        meter="requests",
        arguments={**_ARGUMENTS, "url": Argument("uri"), "server": Argument(), "asked": Argument()},
    ),
)


class CredentialTable(Stated, frozen=True):
    url: str
    headers: dict[str, str | Secret]
    grants: frozenset[str] = frozenset()
    servers: frozenset[str] = frozenset()


class Table(Stated, frozen=True):
    """[network]"""

    private: tuple[str, ...] = ()
    credentials: tuple[CredentialTable, ...] = ()


def check(rule: str) -> dict[str, Constraint]:
    """What a rule allows, by argument. Raises ValueError with a sentence."""
    try:
        return _read(rule)
    except ValueError as error:
        raise ValueError(
            f"The network rule {rule!r:.200} {error}. Write it as [METHODS] HOST[:PORT][/PATH],"
            ' such as "GET packages.example.com" or "POST api.example.com/v1/**".'
        ) from None


def permits(bundle: Bundle, grant: str) -> dict[str, tuple[Permit, ...]]:
    """Those of a grant's agent, and of each server that the grant can call."""
    sandbox, named = bundle.sandboxes.get(grant), bundle.grants[grant].permits
    agent = [check(rule) for rule in (sandbox.network if sandbox else ())]
    tools, servers = [bundle.tools[action] for action in named], []
    for name in sorted({tool.server for tool in tools if bundle.servers[tool.server].command}):
        own = [{**check(rule), "asked": ANYTHING} for rule in bundle.servers[name].network]
        kinds = {a.kind for tool in tools if tool.server == name for a in tool.arguments.values()}
        if "url" in kinds:  # `asked`: a call that it is serving names this origin
            own.append({"method": _one_of(*METHODS), "url": ANYTHING, "asked": _one_of("true")})
        servers += [{**targets, "server": _one_of(name)} for targets in own]
    found = {"network.request": agent, "network.server": servers}
    return {action: tuple(map(Permit, each)) for action, each in found.items() if each}


def settings(table: Table, bundle: Bundle) -> Network:
    for each in table.private:
        try:
            ip_network(each)
        except ValueError as error:
            raise ValueError(f'network.private takes ranges like "10.0.0.0/8": {error}.') from None
    return Network(table.private, tuple(_credential(each, bundle) for each in table.credentials))


def _credential(table: CredentialTable, bundle: Bundle) -> Credential:
    where, rule = f"The credential for {table.url!r:.200}", _RULE.fullmatch(table.url.strip())
    urls = check(table.url)["url"]
    if not rule or rule["methods"] or "*" in rule["host"]:
        raise ValueError(f"{where} must name one host, and no method.")
    if not (table.grants or table.servers):
        raise ValueError(f"{where} is for nobody. Name its `grants` or its `servers`.")
    if unknown := (table.grants - bundle.grants.keys()) | (table.servers - bundle.servers.keys()):
        raise ValueError(f"{where} names {min(unknown)!r:.80}, which the config does not have.")
    if not table.headers or not all(map(_HEADER.fullmatch, table.headers)):
        raise ValueError(f"{where} needs `headers` with names such as Authorization.")
    if rule["scheme"] != "http":  # it goes in the clear only where the operator spelled that out
        urls = tuple(each for each in urls if each.pattern and each.pattern.head[0] == "https")
    return Credential(urls, table.headers, table.grants, table.servers)


def _read(rule: str) -> dict[str, Constraint]:
    if not (found := _RULE.fullmatch(rule.strip())) or found["host"] in METHODS:
        raise ValueError("cannot be read")
    methods = (found["methods"] or "").upper().replace(",", " ").split()
    if unknown := set(methods) - set(METHODS):
        raise ValueError(f"names {min(unknown):.40}, which is none of {', '.join(METHODS)}")
    if "GET" in methods:
        methods.append("HEAD")
    # The proxy cannot see into a tunnel (CONNECT), so only a bare HOST:PORT opens one.
    tunnel = found["port"] and not (methods or found["scheme"] or found["path"])
    schemes = [found["scheme"] or "https", *["http"] * bool(found["port"] and not found["scheme"])]
    return {
        "method": ANYTHING if tunnel else _one_of(*(methods or METHODS)),
        "url": tuple(_url(scheme, found) for scheme in schemes),
    }


def _url(scheme: str, rule: re.Match[str]) -> Option:
    port = f":{rule['port']}" if rule["port"] else ""
    return read_pattern(
        "url", f"{scheme}://{rule['host']}{port}{rule['path'] or '/**'}?**", Place()
    )


def _one_of(*values: str) -> Constraint:
    return tuple(Option(Pattern("id", (value,))) for value in dict.fromkeys(values))
