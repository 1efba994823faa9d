"""The endpoints' OpenAPI document. `python -m narrows.adapters.oauth.openapi` prints it."""

import re

import msgspec

from narrows import __version__
from narrows.adapters.api.described import OPERATIONS, Refusal
from narrows.adapters.oauth.messages import Document, Problem
from narrows.adapters.oauth.routes import ENDPOINTS, JSON, Endpoint
from narrows.broker.identity.clients import Authorization

_PROOF = {
    "name": "DPoP",
    "in": "header",
    "description": "RFC 9449. Required of an agent with a key, and with a token bound to one.",
    "schema": {"type": "string"},
}


def document() -> bytes:
    shapes = [Problem, Authorization, *(s for each in ENDPOINTS for s in each.shapes if s)]
    shapes += [Refusal, *(s for each in OPERATIONS.values() for s in (each.takes, each.gives) if s)]
    found, schemas = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    schema = dict(zip(shapes, found, strict=True))
    paths = {each.path: _path(each, schema) for each in ENDPOINTS}
    paths["/oauth/authorize"] = {"get": _authorize(schemas.pop("Authorization"))}
    for id, each in OPERATIONS.items():
        paths.setdefault(each.path, {})[each.verb] = {
            "operationId": id,
            "summary": each.summary,
            "security": [{"credential": []}] if each.guarded else [],
            "parameters": _in_path(each.path) + [_PROOF] * each.guarded,
            "responses": _responses(200, schema[each.gives], schema[Refusal]),
        } | (_body(JSON, schema[each.takes]) if each.takes else {})
    credential = {"type": "http", "scheme": "bearer"}
    svid = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT-SVID"}
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "narrows: identity, credentials and gateways", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"svid": svid, "credential": credential},
        },
    }
    return msgspec.json.format(msgspec.json.encode(whole), indent=1) + b"\n"


def _path(endpoint: Endpoint, schema: dict[object, Document]) -> Document:
    takes, gives = endpoint.shapes
    operation: Document = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.summary,
        "security": [{"svid": []}] if endpoint.guarded else [],
        "parameters": _in_path(endpoint.path),
        "responses": _responses(endpoint.status, schema[gives], schema[Problem]),
    }
    if not takes:
        return {"get": operation}
    operation["parameters"] += [_PROOF] * (endpoint.media != JSON)
    return {"post": operation | _body(endpoint.media, schema[takes])}


def _in_path(path: str) -> list[Document]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", path)
    ]


def _body(media: str, schema: Document) -> Document:
    return {"requestBody": {"required": True, "content": {media: {"schema": schema}}}}


def _responses(status: int, done: Document, refused: Document) -> Document:
    return {
        str(status): {"description": "Done", "content": {JSON: {"schema": done}}},
        "default": {"description": "No", "content": {JSON: {"schema": refused}}},
    }


def _authorize(query: Document) -> Document:
    return {
        "operationId": "authorize",
        "summary": "The page on which a person signs in, and consents to a client",
        "parameters": [
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ],
        "responses": {"default": {"description": "A page, or a redirect to the provider's"}},
    }


if __name__ == "__main__":
    print(document().decode(), end="")
