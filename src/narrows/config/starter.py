"""The text of a first narrows.toml, and of what `narrows init` later adds to one."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from narrows.config.adoption import Adoption, inside

_TEMPLATE = """\
# What agents may do in this project. An edit does nothing until `narrows apply`.

{model}
[grants.default]
budget = {{ calls = 20000, minutes = 1440 }}

[grants.default.sandbox]  # all that an agent gets under `narrows run`
write = ["."]
network = {network}  # such as "GET docs.example.com"; project data may reach these
{env}
[grants.default.allow]  # a target that is not named here needs approval
"agent.*" = {{ path = {paths} }}  # these two are for `narrows hook`
"agent.confined" = {{ tool = ["*"] }}
"""
_MODEL = """\
[model]  # where model calls go under `narrows run`; the agent never holds the key
url = {url}
secret = "{secret}"
"""
_GEMINI = """\
[[network.credentials]]  # added on the way out; Gemini CLI never holds the key
url = "{host}"
headers = {{ x-goog-api-key = {{ secret = "gemini-key" }} }}
grants = ["default"]
"""
_GEMINI_HOST = "generativelanguage.googleapis.com"
_PROVIDERS = {  # by API: its agent, and its address
    "anthropic": ("claude", "https://api.anthropic.com"),
    "openai": ("codex", "https://api.openai.com"),
}
_ASK_PIP = "from pip._internal.models.index import PyPI as P; print(P.url, P.file_storage_domain)"


def first(folder: Path, environ: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The text, and for each secret that it names, the variable that holds the value."""
    network, env, secrets, blocks = list[str](), dict[str, str](), dict[str, str](), list[str]()
    for variable, urls in _registries(folder, environ):
        if not any("@" in url for url in urls):  # a password would end up in the file
            network += [f"GET {url.rstrip('/')}" for url in map(_origin, urls)]
            env |= {variable: urls[0]} if variable else {}

    keyed = [api for api in _PROVIDERS if environ.get(f"{api.upper()}_API_KEY")]
    for api in sorted(keyed, key=lambda api: not shutil.which(_PROVIDERS[api][0]))[:1]:
        url = environ.get(f"{api.upper()}_BASE_URL") or _PROVIDERS[api][1]
        if "@" not in url:
            secrets[f"{api}-key"] = f"{api.upper()}_API_KEY"
            blocks.append(_MODEL.format(url=_written(url), secret=f"{api}-key"))
    if environ.get("GEMINI_API_KEY"):
        secrets["gemini-key"], env["GEMINI_API_KEY"] = "GEMINI_API_KEY", "held-by-narrows"
        network.append(f"POST {_GEMINI_HOST}")
        blocks.append(_GEMINI.format(host=_GEMINI_HOST))
    if not blocks:
        url = _written(_PROVIDERS["anthropic"][1])
        example = _MODEL.format(url=url, secret="model-key")
        blocks.append("".join(f"# {line}" for line in example.splitlines(keepends=True)))
    text = _TEMPLATE.format(
        model="\n".join(blocks),
        network=_written(list(dict.fromkeys(network))),
        env=f"env = {_written(env)}\n" if env else "",
        paths=_written(inside(".")),
    )
    return text, secrets


def with_server(text: str, adoption: Adoption) -> str:
    """Comments and all else in `text` stay."""
    document: Any = tomlkit.parse(text.removeprefix("\ufeff"))
    grant = document.setdefault("grants", tomlkit.table(True)).setdefault("default", {})
    for verdict, rules in adoption.rules.items():
        for action, limits in rules.items():
            grant.setdefault(verdict, {}).setdefault(action, tomlkit.value(_written(limits)))
    lines = [f"\n[servers.{adoption.name}]", *(f"# {note}" for note in adoption.notes)]
    lines += [f"{key} = {_written(value)}" for key, value in adoption.table.items()]
    spaced = re.sub(r"(?<=[]}]\n)(?=\[servers\.)", "\n", tomlkit.dumps(document).rstrip())
    return "\n".join([spaced, *lines, ""])


def trial(adoption: Adoption) -> str:
    """A config that starts this one server as it will run, and grants nothing."""
    table = adoption.table | {"manifest": adoption.official}  # a draft comes later
    grants = {"default": {"sandbox": {"write": ["."]}}}  # what a task can write decides the pins
    return tomlkit.dumps({"servers": {adoption.name: table}, "grants": grants})


def _written(value: object) -> str:
    if not isinstance(value, dict):
        return str(tomlkit.item(value).as_string())
    pairs = (f"{tomlkit.key(key).as_string()} = {_written(each)}" for key, each in value.items())
    return f"{{ {', '.join(pairs)} }}" if value else "{}"


def _registries(folder: Path, environ: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Where the operator's own tools get this project's packages, and the variable to say so."""
    if (folder / "package.json").exists() and (urls := _ask("npm", "config", "get", "registry")):
        yield "npm_config_registry", urls
    if any((folder / name).exists() for name in ("pyproject.toml", "requirements.txt")):
        own = environ.get("PIP_INDEX_URL", "").split()
        if urls := own or _ask("python3", "-Im", "pip", "config", "get", "global.index-url"):
            yield from (("PIP_INDEX_URL", urls), ("UV_DEFAULT_INDEX", urls))
        elif urls := _ask("python3", "-Ic", _ASK_PIP):
            yield "", urls


def _ask(*command: str) -> list[str]:
    """Asked away from the project, whose own settings may have come with a clone."""
    try:
        done = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [] if done.returncode else done.stdout.split()


def _origin(url: str) -> str:
    return "/".join(url.split("/")[:3]).removeprefix("https://")
