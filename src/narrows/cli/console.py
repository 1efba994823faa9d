import html
import os
import sys
import webbrowser
from argparse import ArgumentParser, Namespace
from pathlib import Path

from narrows.cli.output import add_json, report
from narrows.wire.files import write_durably
from narrows.wire.home import home
from narrows.wire.link import ask


def add_console(parser: ArgumentParser) -> None:
    parser.add_argument("--no-open", action="store_true", help="only print the link")
    add_json(parser)
    parser.set_defaults(run=_console)


def _console(options: Namespace) -> None:
    link = ask(options.config, "console.link")
    report(options, {"link": link}, f"This link signs you in once, within 5 minutes:\n{link}")
    if not (options.no_open or options.json):
        open_in_browser(link)


def open_in_browser(link: str) -> None:
    """By way of a private file, since other users can read a browser's command line."""
    desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if desktop and sys.stdout.isatty():
        file = Path(home(), "open.html")
        write_durably(file, f'<meta http-equiv="refresh" content="0;{html.escape(link)}">'.encode())
        webbrowser.open(file.as_uri())
