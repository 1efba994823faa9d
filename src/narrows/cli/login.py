import queue
import threading
from argparse import ArgumentParser, Namespace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from narrows.cli.console import open_in_browser
from narrows.cli.output import add_json, report
from narrows.contract.refusal import Refused
from narrows.wire.link import Link, ask, find_config

_MINUTES = 10


def add_login(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("server", help="an MCP server with a `url`, by its name in narrows.toml")
    add("--as", dest="principal", metavar="PERSON", help="whose tasks use it; default: yours")
    add("--scope", help="default: what the server asks for")
    add("--client-id", metavar="ID", help="where the server registers no clients by itself")
    add("--client-secret", metavar="NAME", help="a name from `narrows secret set`")
    add("--port", type=int, default=0, help="of the redirect to 127.0.0.1; default: any")
    add("--no-open", action="store_true", help="only print the link")
    add("--remove", action="store_true", help="forget the sign-in")
    add_json(parser)
    parser.set_defaults(run=_login)


def _login(options: Namespace) -> None:
    whose = {"server": options.server, "principal": options.principal}
    if options.remove:
        whose["principal"] = ask(options.config, "login.remove", **whose)
        report(options, whose, f"Forgot the sign-in to {options.server}.")
        return
    with _Redirect(options.port) as redirect:
        link = Link(
            options.config,
            "login.login",
            config=find_config(options.config),
            redirect=f"http://127.0.0.1:{redirect.server_port}/callback",
            scope=options.scope,
            client_id=options.client_id,
            client_secret=options.client_secret,
            **whose,
        )
        for asked in link:
            page = asked["page"]
            report(options, {"link": page}, f"To sign in to {asked['url']}, open:\n{page}")
            if not (options.no_open or options.json):
                open_in_browser(page)
            link.send(redirect.wait(asked["state"]))
    whose["principal"] = link.result()
    report(
        options,
        whose,
        f"Signed in to {options.server}. After a first sign-in, run `narrows apply`.",
    )


class _Redirect(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Browser)
        except (OSError, OverflowError) as error:
            reason = f"narrows cannot listen on port {port}: {error}."
            raise Refused("login.listen", reason, "Choose another with --port.") from None
        self.state = ""
        self.queries: queue.Queue[str] = queue.Queue()

    def wait(self, state: str) -> str:
        self.state = state
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        try:
            return self.queries.get(timeout=_MINUTES * 60)
        except queue.Empty:
            reason = f"Nobody signed in within {_MINUTES} minutes."
            raise Refused("login.timeout", reason, "Try again.") from None
        finally:
            self.shutdown()


class _Browser(BaseHTTPRequestHandler):
    server: _Redirect

    def do_GET(self) -> None:
        query = urlsplit(self.path).query
        if parse_qs(query).get("state") != [self.server.state]:  # any page can send a request here
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can close this tab, and go back to the terminal.\n")
        self.server.queries.put(query)

    def log_message(self, *words: object) -> None:
        """The request's line holds the code."""
