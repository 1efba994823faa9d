"""Reads a model request: what it would have the provider do, and the most that it can use."""

import re
from hashlib import sha256

import msgspec
from msgspec import Struct

from narrows.adapters.model.apis import CHAT, Api
from narrows.contract.bundle import Model
from narrows.contract.canonical import Json, Object, as_text, select
from narrows.contract.refusal import Refused

# Tools that the client runs itself. The provider runs every other kind.
_CLIENT_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer(_use_preview)?"
    r"|(bash|text_editor|computer|memory)_\d{8}"
)
_USUAL_TIERS = (None, "auto", "default", "flex", "standard_only")  # the others cost more
_STORED = ("file_id", "file_ids", "item_reference")  # other tasks' data, at the provider
# By the type of a block: fields that record what a tool did, and that no provider acts on.
_HISTORY = (
    ("tool_use", "input"),
    ("server_tool_use", "input"),
    ("web_search_tool_result", "content"),
    ("web_search_call", "action"),
)
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")
_FRAMING_TOKENS = 1024  # what a provider adds to a prompt, for roles and tools


class Question(Struct, frozen=True):
    api: Api
    model: str
    body: bytes  # what is forwarded: the request as it was read, with its answer bounded
    arguments: Object  # what is judged
    most_input: int
    most_output: int
    wants_usage: bool  # False if only the proxy asked for a stream's last event


def read_question(api: Api, request: Json, settings: Model) -> Question:
    if not isinstance(request, dict) or not isinstance(model := request.get("model"), str):
        raise Refused("request.malformed", "The body is not a JSON object with a `model`.")
    request = {name: value for name, value in request.items() if value is not None}
    most_output = _clamp(api, request, settings) * _count(request, "n")
    wants_usage = True
    if not isinstance(request.get("stream", False), bool):
        raise Refused("request.malformed", "`stream` is neither true nor false.")
    if api is CHAT and request.get("stream"):
        options = request.get("stream_options")
        wants_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        request["stream_options"] = {"include_usage": True}

    found = _Reach(api, request)
    body = msgspec.json.encode(request)
    # A token is at least a byte, but a picture, a file or a search can be larger than it looks.
    unseen = settings.context_tokens if found.media or found.features or found.urls else 0
    arguments = {
        "model": model,
        "features": sorted(found.features),
        "urls": sorted(found.urls),
        "body": sha256(body).hexdigest(),
    }
    most_input = len(body) + _FRAMING_TOKENS + unseen if api.limits else 0
    return Question(api, model, body, arguments, most_input, most_output, wants_usage)


def _clamp(api: Api, request: Object, settings: Model) -> int:
    given = [name for name in api.limits if name in request]
    if api.limits and not given:
        given, request[api.limits[0]] = [api.limits[0]], settings.default_tokens
    for name in given:
        request[name] = min(_count(request, name), settings.max_tokens)
    return max((request[name] for name in given), default=0)


def _count(request: Object, name: str) -> int:
    value = request.get(name, 1)
    if type(value) is not int or not 1 <= value <= 10**9:
        raise Refused("request.malformed", f"`{name}` is not a whole number from 1 to 10^9.")
    return value


class _Reach:
    """All that a request has the provider do beside answering: that is egress too."""

    def __init__(self, api: Api, request: Object) -> None:
        self.features = request.keys() - api.plain - set(api.limits)
        self.urls: set[str] = set()
        self.media = False
        if request.get("service_tier") not in _USUAL_TIERS:
            self.features.add("service_tier")
        # Any edit but clearing has the model write more than the answer.
        edits = map(as_text, select(request, "context_management.edits.type"))
        self.features |= {edit for edit in edits if not edit.startswith("clear_")}
        self._tools(request.get("tools"))
        for name in ("messages", "input", "system", "instructions"):
            self._content(request.get(name))

    def _tools(self, tools: Json) -> None:
        if not isinstance(tools, list | None) or not all(type(t) is dict for t in tools or ()):
            raise Refused("request.malformed", "`tools` is not a list of objects.")
        for tool in tools or ():
            kind = as_text(tool.get("type") or "custom")
            if not _CLIENT_TOOL.fullmatch(kind):
                self.features.add(kind)
            if "server_url" in tool:
                self._link(tool["server_url"])
            self._tools(tool.get("tools"))

    def _content(self, value: Json) -> None:
        if isinstance(value, list):
            for item in value:
                self._content(item)
        if not isinstance(value, dict):
            return
        kind = value.get("type")
        if kind in _STORED or ("id" in value and value.keys() <= {"id", "type"}):
            self.features.add("item_reference")
        self.media |= kind in _MEDIA
        for key, item in value.items():
            if item is None or key in ("annotations", "citations") or (kind, key) in _HISTORY:
                continue
            if key in _STORED:
                self.features.add(key)
            elif key == "tools":
                self._tools(item)
            elif isinstance(item, str):
                if key.endswith("url") or (key in ("file_data", "image") and "://" in item):
                    self._link(item)
            else:
                self._content(item)

    def _link(self, url: Json) -> None:
        self.media = True
        if not as_text(url).startswith("data:"):
            self.urls.add(as_text(url))
