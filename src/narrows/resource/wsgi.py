"""Guard for Flask, Django and any other WSGI application. A route that is not listed is refused."""

import io
import json
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from narrows.contract.canonical import MAX_BYTES
from narrows.contract.refusal import Refused
from narrows.resource.guard import Guard
from narrows.resource.routes import answer, received, route
from narrows.wire.http import bearer


def middleware(
    guard: Guard, app: WSGIApplication, routes: Mapping[str, str], public: Iterable[str]
) -> WSGIApplication:
    scopes = [(route(text), scope) for text, scope in routes.items()]
    scopes += [(route(text), "") for text in public]
    scopes.sort(key=lambda each: len(each[0].parameters))  # as routers do: /a/new before /a/{id}

    def admit(environ: WSGIEnvironment) -> None:
        method = environ["REQUEST_METHOD"]
        path = environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace")
        for each, scope in scopes:
            if (in_path := each.match(method, path)) is None:
                continue
            if scope:
                artifact = bearer(environ.get("HTTP_AUTHORIZATION"))
                query = environ.get("QUERY_STRING", "").encode("latin-1")
                arguments = received(method, in_path, query, _body(environ)) if artifact else {}
                environ["narrows.call"] = guard.verify(artifact, scope, arguments)
            return
        raise Refused("route.unlisted", "This route is not listed with Guard.")

    def guarded(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            admit(environ)
            return app(environ, start_response)
        except Refused as refusal:
            status, headers = answer(refusal)
            headers["Content-Type"] = "application/json"
            start_response(f"{status} {HTTPStatus(status).phrase}", list(headers.items()))
            return [json.dumps({"detail": str(refusal)}).encode()]

    return guarded


def _body(environ: WSGIEnvironment) -> bytes:
    """The application gets the bytes that were checked, and no more."""
    length = environ.get("CONTENT_LENGTH") or "0"
    if not length.isdecimal() or len(length) > 12 or int(length) > MAX_BYTES:
        raise Refused("request.too_large", f"The body is over {MAX_BYTES} bytes.")
    body: bytes = environ["wsgi.input"].read(int(length))
    environ["wsgi.input"] = io.BytesIO(body)
    return body
