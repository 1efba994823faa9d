"""The ways out of `narrows run`. The clients of narrows' arms run inside the real sandbox."""

import os
import shutil
import sys
from functools import partial

from benchmarks.bench import PROGRAMS, Bench, Project
from benchmarks.clients import Pipes
from benchmarks.measure import Figure, in_turns

_MEBIBYTES = 300
_CERTIFY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1 -subj /CN=origin"
    " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out origin.pem"
)


def model(bench: Bench):
    origin, _ = bench.origin()
    relay, _ = bench.listening(sys.executable, PROGRAMS / "relay.py", "{port}", origin)
    config = f"""
[model]
url = "{origin}"
secret = "key"
prices."*" = {{ input = "0.01 USD", output = "0.05 USD" }}

[grants.default.sandbox]
read = ["."]
"""
    project, client = Project(bench, config).apply(), PROGRAMS / "first_token.py"
    project.run("secret", "set", "key", input="a key")
    shutil.copy(client, project.folder)

    def outside(url: str, key: str = "none") -> Pipes:
        return Pipes(bench.start(sys.executable, client, OPENAI_BASE_URL=url, OPENAI_API_KEY=key))

    clients = {
        "direct": outside(f"{origin}/v1"),
        "relay": outside(f"{relay}/v1"),
        "`run`": Pipes(project.start("run", "--", sys.executable, client.name)),
        "`serve`": outside(f"{project.serve()}/model", project.credential()),
    }
    for name, size in (("500 B", 500), ("100 kB", 100_000)):
        turns = in_turns({arm: each.times_itself(size) for arm, each in clients.items()}, 5)
        added = partial(turns.p50, over="direct")
        for way in ("`run`", "`serve`"):
            what = f"Added to the first token, {name} prompt, under {way}"
            yield Figure(what, added(way), "a bare relay", added("relay"), 2)


def download(bench: Bench):
    bench.run(*_CERTIFY.split())
    certificate, both = bench.folder / "origin.pem", bench.folder / "both.pem"
    both.write_text(certificate.read_text() + (bench.folder / "key.pem").read_text())
    plain, inspected, tunnelled = (
        bench.origin(*tls)[0].removeprefix("http://") for tls in ([], [both], [both])
    )
    rules = f'"GET {plain}", "GET {inspected}", "{tunnelled}"'
    config = f'[grants.default.sandbox]\nread = ["."]\nnetwork = [{rules}]\n'
    project = Project(bench, config, SSL_CERT_FILE=str(certificate)).apply()
    shutil.copy(certificate, project.folder)

    def fetch(run, url: str, *options: object) -> float:
        written = ["-o", os.devnull, "-w", "%{size_download} %{time_total}"]
        said = run("curl", "-qsSf", "--noproxy", "", *options, *written, f"{url}/file/{_MEBIBYTES}")
        assert int(said.split()[0]) == _MEBIBYTES << 20
        return _MEBIBYTES / float(said.split()[1])

    for what, url, trust in (
        ("plain HTTP", f"http://{plain}", ()),
        ("TLS that the proxy inspects", f"https://{inspected}", ()),
        ("a tunnel", f"https://{tunnelled}", ("--cacert", certificate.name)),
    ):
        arms = {
            "direct": partial(fetch, bench.run, url, "--cacert", certificate),
            "narrows": partial(fetch, partial(project.run, "run", "--"), url, *trust),
        }
        turns = in_turns(arms, 3, warm=1)
        ours, theirs = turns.p50("narrows"), turns.p50("direct")
        yield Figure(f"A large download, by {what}", ours, "direct", theirs, 0.5, "MiB/s")
