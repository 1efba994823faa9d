import io

import pytest

from narrows.cli.output import progress, say
from tests.project import eventually


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "no_color", "coloured"),
    [(Terminal, "", True), (Terminal, "1", False), (io.StringIO, "", False)],
)
def test_colour_is_only_for_a_terminal_that_wants_it(monkeypatch, stream, no_color, coloured):
    monkeypatch.setenv("NO_COLOR", no_color)
    say("No.", "red", to=(shown := stream()))
    assert ("\x1b" in shown.getvalue()) == coloured


def test_long_work_is_counted_on_a_terminal_and_then_wiped(monkeypatch):
    monkeypatch.setattr("sys.stderr", shown := Terminal())
    with progress("Working"):
        eventually(lambda: "Working... 1 s" in shown.getvalue())
    *_, last, wiped, after = shown.getvalue().split("\r")
    assert (wiped, after) == (" " * len(last), "")
