"""From one client's entry for a server to what every client means by it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from narrows.config.clients.files import Listing
from narrows.contract.refusal import Refused

_SECRET_NAME = re.compile(r"key|token|secret|passw|pwd|credential|auth|cookie|webhook|dsn", re.I)
_SECRET_VALUE = re.compile(r"://[^/\s]*@|bearer |(?=[\w-]*\d)(?<![\w-])[\w-]{24}", re.I)
_SETTING = re.compile(
    r"|true|false|\d{1,5}|debug|info|warn(ing)?|error|production|development", re.I
)
# Taking over a server that has one of these would lose a restriction or a credential.
_NOT_CARRIED = (
    "disabled_tools excludeTools disabledTools envFile oauth auth authProviderType headersHelper "
    "http_headers_helper oauth_resource scopes environment_id omit_tools_from "
    "default_tools_approval_mode tools sandbox"
)
_ONLY_THESE = ("enabled_tools", "includeTools")  # an empty one lets no tool through


class Found(Struct, frozen=True):
    """A server, with every variable filled in."""

    command: tuple[str, ...] = ()
    url: str = ""
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    variables: tuple[str, ...] = ()  # that were read from the operator's environment


class _Entry(Struct):
    type: str = ""
    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | int | float | bool | None] | None = None
    cwd: str = "."
    url: str = ""
    http_url: str = field(default="", name="httpUrl")
    headers: dict[str, str] = {}
    disabled: bool = False
    enabled: bool = True
    # Codex
    env_vars: list[str] = []
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""


def is_gateway(raw: Any) -> bool:
    if not (isinstance(raw, dict) and isinstance(words := raw.get("args"), list)):
        return False
    return "mcp" in words and "narrows" in (os.path.basename(str(raw.get("command"))), *words[:2])


def understand(listing: Listing, name: str, folder: Path, environ: Mapping[str, str]) -> Found:
    """Raises `Refused` for a server that has to stay with its client."""
    raw, gemini = listing.servers[name], listing.file.parent.name == ".gemini"
    try:
        entry = msgspec.convert(raw, _Entry)
        msgspec.json.encode(raw)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise left(f"Its entry is not understood: {error}.") from None
    if entry.disabled or not entry.enabled or name in listing.disabled:
        raise left("It is disabled.")
    lost = [key for key in _NOT_CARRIED.split() if raw.get(key) not in (None, [], {})]
    lost = [key for key in lost if (key, raw[key]) != ("tools", ["*"])]
    if lost := lost + [key for key in _ONLY_THESE if raw.get(key) is not None]:
        raise left(f"narrows cannot carry over its `{lost[0]}`.")
    if name in listing.restricted:
        raise left(
            "Its client has rules for it by name, which would no longer match behind narrows.",
            "Remove them, run `narrows init` again, and state them in narrows.toml.",
        )
    if entry.type in ("sse", "ws") or (gemini and entry.url and not (entry.type or entry.http_url)):
        raise left("narrows speaks stdio and streamable HTTP, and this server neither.")

    variables = _Variables(folder, environ, listing.file.suffix != ".toml", gemini)
    fill = variables.fill
    if entry.command:
        if (folder / fill(entry.cwd)).resolve() != folder:
            raise left("It starts in another folder than this project.")
        words = [fill(str(word)) for word in (entry.command, *entry.args)]
        command = tuple("." if word == str(folder) else word for word in words)
        url, headers, shown = "", {}, command[1:]
        env = {key: variables.get(key) for key in entry.env_vars if key in environ}
        for key, value in (entry.env or {}).items():
            if value is not None:
                env[key] = fill(value) if isinstance(value, str) else str(value).lower()
    elif url := fill(entry.http_url or entry.url).strip():
        command, env, shown = (), {}, (url,)
        headers = {key: fill(value) for key, value in (entry.headers | entry.http_headers).items()}
        headers |= {key: variables.get(value) for key, value in entry.env_http_headers.items()}
        if entry.bearer_token_env_var:
            headers["Authorization"] = f"Bearer {variables.get(entry.bearer_token_env_var)}"
    else:
        raise left("It has no command and no URL.")
    hidden = [environ[each] for each in variables.read if _SECRET_NAME.search(each)]
    if any(_holds_secret(word) or any(s in word for s in hidden if s) for word in shown):
        raise left(
            "Its arguments or URL seem to hold a secret, which does not belong in narrows.toml.",
            "Move the secret to `env` or `headers`, then run `narrows init` again.",
        )
    return Found(command, url, env, headers, tuple(dict.fromkeys(variables.read)))


def is_setting(name: str, value: str) -> bool:
    """Whether a variable is plainly no secret. Any doubt sends it to the broker."""
    if _SECRET_NAME.search(name) or _holds_secret(value):
        return False
    place = re.fullmatch(r"(https?://|~?/|\./)[^?]*", value)
    return bool(place or _SETTING.fullmatch(value) or name in ("TZ", "LANG", "MEMORY_FILE_PATH"))


def left(reason: str, remedy: str = "") -> Refused:
    return Refused("client.left", reason, remedy)


def _holds_secret(word: str) -> bool:
    if os.path.exists(word) or (os.path.isabs(word) and os.path.isdir(os.path.dirname(word))):
        return False
    names = re.findall(r"^--?[\w-]+|(?<![\w-])[\w-]+(?==|\"?: )", word)
    named = any(_SECRET_NAME.search(name) and not name.endswith("file") for name in names)
    package = re.fullmatch(r"(@[a-z-]+/)?[a-z\d]{1,12}([-_][a-z\d]{1,12})*(@[\w.]+)?", word)
    is_name = package and sum(map(str.isdigit, word.partition("@")[0])) < 4
    return named or bool(_SECRET_VALUE.search(word) and not is_name)


class _Variables:
    def __init__(self, folder: Path, environ: Mapping[str, str], braces: bool, bare: bool) -> None:
        self._environ, self.read = environ, list[str]()
        forms = [r"\$\{([^}]*)\}"] * braces + [r"\$([A-Za-z_]\w*)"] * bare
        self._form = "|".join(forms)
        self._built_in = {
            "workspaceFolder": str(folder),
            "workspaceRoot": str(folder),
            "CLAUDE_PROJECT_DIR": str(folder),
            "workspaceFolderBasename": folder.name,
            "userHome": str(Path.home()),
            "pathSeparator": "/",
            "/": "/",
        }

    def fill(self, text: str) -> str:
        if not self._form:
            return text
        return re.sub(self._form, lambda found: self.get(found[found.lastindex or 0]), text)

    def get(self, reference: str) -> str:
        name, has_default, default = reference.removeprefix("env:").partition(":-")
        if name in self._built_in:
            return self._built_in[name]
        if self._environ.get(name) or (name in self._environ and not has_default):
            self.read.append(name)
            return self._environ[name]
        if has_default:
            return default
        if ":" in name:
            raise left(f"Only its client can fill in ${{{name}}}.")
        raise left(f"It needs ${name}, which is not set.", "Set it, then run `narrows init` again.")
