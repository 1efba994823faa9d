"""The endpoints' OpenAPI document. `python -m narrows.adapters.oauth.openapi` prints it."""

import re

import msgspec

from narrows import __version__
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
    found, schemas = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    schema = dict(zip(shapes, found, strict=True))
    paths = {each.path: _path(each, schema) for each in ENDPOINTS}
    paths["/oauth/authorize"] = {"get": _authorize(schemas.pop("Authorization"))}
    svid = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT-SVID"}
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "narrows: identity and credentials", "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"svid": svid}},
    }
    return msgspec.json.format(msgspec.json.encode(whole), indent=1) + b"\n"


def _path(endpoint: Endpoint, schema: dict[object, Document]) -> Document:
    def answer(description: str, shape: object) -> Document:
        return {"description": description, "content": {JSON: {"schema": schema[shape]}}}

    takes, gives = endpoint.shapes
    operation: Document = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.summary,
        "security": [{"svid": []}] if endpoint.guarded else [],
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", endpoint.path)
        ],
        "responses": {
            str(endpoint.status): answer("Done", gives),
            "default": answer("No", Problem),
        },
    }
    if not takes:
        return {"get": operation}
    operation["parameters"] += [_PROOF] * (endpoint.media != JSON)
    content = {endpoint.media: {"schema": schema[takes]}}
    return {"post": operation | {"requestBody": {"required": True, "content": content}}}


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
