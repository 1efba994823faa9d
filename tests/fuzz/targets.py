"""Each gives one parser one changed input. None opens a connection or starts a server."""

import os
import subprocess
import tempfile
import tomllib
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import h11
import tomlkit
from joserfc.jwk import ECKey
from joserfc.util import urlsafe_b64encode
from msgspec import structs

from narrows.adapters.a2a import card
from narrows.adapters.egress.messages import read_request
from narrows.adapters.model.apis import APIS
from narrows.adapters.model.question import read_question
from narrows.adapters.model.usage import Tally, Tokens
from narrows.broker.tables import read_table
from narrows.config import network
from narrows.config.clients import files
from narrows.config.clients.survey import Survey
from narrows.config.compile import bundle_from_text
from narrows.config.patterns import read_pattern, write_pattern
from narrows.config.rules import delegated
from narrows.contract.bundle import Model
from narrows.contract.canonical import canonical, parse
from narrows.contract.constraint import intersect, within
from narrows.contract.kinds import Place
from narrows.contract.lease import Lease, Timing, verify_lease
from narrows.contract.manifest import Argument, Tool
from narrows.contract.prepare import prepare, target
from narrows.contract.refusal import Refused
from narrows.contract.signed import LocalSigner, key_set
from narrows.contract.trusted import TrustedBundle
from narrows.resource import routes
from narrows.sandbox.workspace.git import GitFailed
from narrows.sandbox.workspace.gitdata import read_index
from tests.fuzz.mutator import bytes_of, json_of, text_of, value_of

TARGETS = {}
SCRATCH = tempfile.TemporaryDirectory(prefix="narrows-fuzz-")
FOLDER = Path(SCRATCH.name).resolve()
PLACES = [Place(), Place("/p", "/home/me")]
SPELLINGS = [
    ("path", "src/../a b/.env"),
    ("path", "~/notes.txt"),
    ("url", "https://Docs.example.com:8443/a/%62/c?q=1#top"),
    ("url", "http://[2001:db8::1]/bücher"),
    ("uri", "file:///p/a%20b"),
    ("uri", "memo://insights/1"),
    ("email", "Dana <dana+ap@bücher.example>"),
    ("account", "de89 3704-0044"),
    ("money", "$1,250.50 usd"),
    ("id", "v-123"),
]
PATTERNS = [
    ("path", "./src/**/*.py"),
    ("url", "https://*.example.com:*/a/**?**"),
    ("uri", "file:///p/**"),
    ("uri", "memo://**"),
    ("email", "ap*@example.com"),
    ("account", "DE89*"),
    ("id", "v-*"),
]
CONFIG = """
[model]
url = "https://llm.example.com"
prices = { "*" = { input = "3 USD", output = "15 USD" } }
[servers.pay]
url = "https://pay.example.com"
protocol = "http"
[servers.pay.tools.draft]
route = "POST /drafts/{vendor}"
returns = { class = "finance", creates = { id = "id" }, expect = { state = "draft" } }
undo = { tool = "cancel", args = { draft = "$result.id" } }
args = { vendor = { in = "vendors" }, account = { matches = "vendor.account" }, amount = "money", to = "email", n = "content" }
[servers.pay.tools.cancel]
route = "DELETE /drafts/{draft}"
args = { draft = "id" }
[records.vendors]
url = "https://erp.example.com/vendors"
[classes.finance]
owner = "dana"
may_reach = { model = true, email = ["*@example.com"] }
[people.dana]
endorses = ["vendors.account"]
may = { "pay.draft" = { amount = { max = "50000 USD" } } }
[grants.default]
delegate = 1
budget = { calls = 200, minutes = 30, spend = "100 USD" }
sandbox = { network = ["GET packages.example.com"] }
allow = { "pay.draft" = { vendor = { in = "vendors" }, n = { min = 1, max = 9 } } }
deny = { "pay.*" = { email = ["*@rival.example"] } }
[approvals]
wait_seconds = 45
[timing]
lease_seconds = 60
"""  # noqa: E501
CLIENT = {
    "mcpServers": {
        "files": {
            "command": "npx",
            "args": ["-y", "${workspaceFolder}", 1],
            "env": {"A": "${B:-c}"},
        },
        "web": {"type": "http", "url": "https://mcp.example.com/", "headers": {"X": "${KEY}"}},
    }
}


def parser(function):
    TARGETS[function.__name__] = function
    return function


@contextmanager
def refusing_with(kind):
    """For a reader whose caller turns this error, and no other, into a refusal."""
    try:
        yield
    except kind as error:
        raise Refused("unreadable", str(error)) from None


@parser
def targets(random):
    (kind, text), place = random.choice(SPELLINGS), random.choice(PLACES)
    value = target("x", Argument(kind), text_of(random, text), place)
    # What is forwarded must mean what was judged.
    assert target("x", Argument(kind), value.text, place) == value


@parser
def patterns(random):
    (kind, text), place = random.choice(PATTERNS), PLACES[1]
    with refusing_with(ValueError):
        option = read_pattern(kind, text_of(random, text)[:300], place)
    write_pattern(option.pattern)
    both = intersect((option,), whole := (read_pattern(kind, text, place),))
    assert within(both, whole) and within(both, (option,))


@parser
def arguments(random):
    declared = {kind: Argument(kind) for kind, _ in SPELLINGS} | {"rows.to": Argument("email")}
    given = dict(SPELLINGS) | {"rows": [{"to": "a@example.com", "n": 1.5}]}
    found = parse(json_of(random, given))
    assert canonical(parse(canonical(found))) == canonical(found)
    if isinstance(found, dict):
        canonical(
            prepare(Tool(server="s", name="t", arguments=declared), found, PLACES[1]).arguments
        )


@parser
def network_rules(random):
    rules = ["GET, POST *.example.com:8443/v1/**", "imap.example.com:993", "http://[2001:db8::1]"]
    with refusing_with(ValueError):
        network.check(text_of(random, random.choice(rules)))


@parser
def proxy_requests(random):
    heads = [
        "POST http://a.example/x?q=1 HTTP/1.1\r\nHost: a.example\r\nContent-Length: 2",
        "CONNECT a.example:443 HTTP/1.1\r\nHost: a.example:443",
        "GET /chat HTTP/1.1\r\nHost: a.example\r\nUpgrade: websocket\r\nX_Host: b.example",
    ]
    head = random.choice(heads)
    reader = h11.Connection(h11.SERVER)
    reader.receive_data(bytes_of(random, head.encode()) + b"\r\n\r\n")
    with refusing_with(h11.RemoteProtocolError):
        event = reader.next_event()
    if isinstance(event, h11.Request):
        asked = read_request(event, "https://a.example:443" * head.startswith("GET"))
        if asked.method != "CONNECT":
            sent = asked.rewritten(asked.url.text, {})
            origin = f"{asked.url.parts[0]}://{dict(sent.headers)[b'host'].decode()}"
            assert origin + sent.target.decode() == asked.url.text


@parser
def resource_calls(random):
    query, body = bytes_of(random, b"a=1&b=%C3%A9"), json_of(random, {"a": [1], "b": "x"})
    way = routes.route(text_of(random, random.choice(["GET /d/{id}/x", "POST /d/{id}"]))[:200])
    found = routes.received(
        way.method, {"id": "7"}, *((b"", body) if way.has_body else (query, b""))
    )
    way.write(found)


@parser
def model_requests(random):
    image = {"type": "image_url", "image_url": {"url": "https://a.example/a.png"}}
    request = {
        "model": "m",
        "stream": True,
        "max_tokens": 5,
        "service_tier": "auto",
        "messages": [{"role": "user", "content": [image, {"type": "text", "text": "hi"}]}],
        "tools": [{"type": "mcp", "server_url": "https://a.example"}],
    }
    read_question(random.choice([*APIS.values()]), parse(json_of(random, request)), Model())


@parser
def model_answers(random):
    usage = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 3}}
    event = {"type": "done", "choices": [{"finish_reason": "stop"}], "response": {"usage": usage}}
    tally = Tally(read_question(random.choice([*APIS.values()]), {"model": "m"}, Model()))
    tally.note(parse(json_of(random, event)))
    assert min(structs.astuple(tally.tokens() or Tokens())) >= 0


@parser
def mended_arguments(random):
    kinds = {"n": "integer", "id": "string", "on": "boolean", "price": "number", "tags": "array"}
    row = {"type": "object", "properties": {name: {"type": kind} for name, kind in kinds.items()}}
    schema = {"type": "object", "properties": {"rows": {"type": "array", "items": row}}}
    declared = {"rows.price": Argument("money", currency="USD")}
    tool = Tool(server="s", name="t", definition={"inputSchema": schema}, arguments=declared)
    pinned = TrustedBundle(tenant="t", tools={"s.t": tool})
    given = {"rows": [{"n": "5", "id": 7, "on": "True", "price": "$1,250.50", "tags": '["a"]'}]}
    meant = pinned.check_schema("s.t", parse(json_of(random, given)))
    assert pinned.check_schema("s.t", meant) is meant
    canonical(prepare(tool, meant, PLACES[1]).arguments)


@parser
def agent_cards(random):
    way = {"url": "https://a.example/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    written = {"name": "a", "supportedInterfaces": [way], "skills": [{"name": "s", "tags": ["t"]}]}
    with refusing_with(ValueError):
        pinned = card.pin(json_of(random, written), "https://a.example")
    card.definitions(pinned), card.shown(pinned, "https://k.example")


@cache
def _lease():
    signer = LocalSigner(ECKey.generate_key("P-256"))
    lease = Lease(tenant="t", nonce="n", bundle=1, timing=Timing(), denied=frozenset({"task:k"}))
    return lease, signer.sign("narrows-lease+jws", lease), key_set([signer.public]), signer.id


@parser
def signed_notes(random):
    lease, raw, keys, id = _lease()
    if random.random() < 0.5:
        header = {"alg": "ES256", "typ": "narrows-lease+jws", "kid": id}
        header |= random.choice([{}, {"crit": ["b64"], "b64": False}, {"jwk": {"kty": "EC"}}])
        raw = urlsafe_b64encode(json_of(random, header)).decode() + raw[raw.index(".") :]
    assert verify_lease(text_of(random, raw), keys, tenant="t", nonce="n", highest=1) == lease


def _toml_of(random, document):
    try:
        if random.random() < 0.75:
            return tomlkit.dumps(value_of(random, document)).encode().decode()
    except (TypeError, ValueError, AttributeError):  # TOML has no null, and no bare list
        pass
    return text_of(random, tomlkit.dumps(document))


@parser
def configs(random):
    bundle_from_text(_toml_of(random, tomllib.loads(CONFIG)), folder=FOLDER)


@cache
def _bundle():
    return bundle_from_text(CONFIG, folder=FOLDER)


@parser
def delegations(random):
    limits = {"to": ["a@example.com"], "amount": {"max": "5 USD"}, "n": {"min": 1}}
    allow = random.choice([{"pay.draft": [limits], "pay.*": {"id": ["a*"]}}, ["pay.draft"]])
    found = parse(canonical(parse(json_of(random, allow))))
    if isinstance(found, list | dict):
        delegated(_bundle(), found, among=_bundle().tools)


@parser
def client_configs(random):
    if random.random() < 0.3:
        file = FOLDER / "config.toml"
        file.write_text(_toml_of(random, {"mcp_servers": CLIENT["mcpServers"]}))
    else:
        file, comment = FOLDER / "mcp.json", random.choice([b"", b"// mine\n", b"/* {,} */"])
        file.write_bytes(json_of(random, CLIENT).replace(b"{", b"{" + comment, 2))
    (survey := Survey(FOLDER, {}, {"KEY": "k"})).read([file], named=True)
    text, syntax = files.load(file)[0], files.syntax(file)
    for listing, name in (p for each in survey.candidates.values() for p in each.places):
        left = files.dig(syntax.read(syntax.remove(text, listing.at, name)), listing.at)
        assert (left or {}).keys() == listing.servers.keys() - {name}


@parser
def records(random):
    rows = [{"id": "v-1", "Bank Account": "007", "version": 1}, {"id": 2, "tags": ["a"]}]
    name, content = random.choice(
        [
            ("a.csv", bytes_of(random, b'Vendors\r\nid;account\r\nv-1;="007"\r\n"v;2";"a""b"\r\n')),
            ("a.json", json_of(random, random.choice([rows, {"rows": rows}, {"v-1": rows[0]}]))),
            ("a.jsonl", b"\n".join(json_of(random, row) for row in rows)),
        ]
    )
    with refusing_with(ValueError):
        found = list(read_table(name, content, "id"))
    assert all(row.get("id") for row in found)


@cache
def _index(version):
    folder = FOLDER / f"index-{version}"
    (folder / "src").mkdir(parents=True)
    for name in ("a", "src/b", "src/bc"):
        (folder / name).write_text(name)
    quiet = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for words in ("init -q", "add src", "add -N a", f"update-index --index-version {version}"):
        subprocess.run(["git", *words.split()], cwd=folder, env=quiet, check=True)
    return (folder / ".git/index").read_bytes()


@parser
def git_indexes(random):
    with refusing_with(GitFailed):
        read_index(bytes_of(random, _index(random.choice("34"))), random.choice([20, 20, 32]))
