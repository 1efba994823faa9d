"""A real kernel of a test's own: `from narrows.testing import narrows_kernel`, in conftest.py.

def test_a_new_account_needs_dana(narrows_kernel):
    narrows_kernel.apply("narrows.toml")
    with Client.from_env() as kernel, kernel.task("invoices") as task:
        with pytest.raises(Pending) as raised:
            task.call("pay.create_draft", vendor="v-123", account=other, amount="9 USD")
        narrows_kernel.approve(raised.value, "dana")
        assert raised.value.wait()["status"] == "draft"
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pytest

from narrows.broker.approvals.ceremony import Ceremony
from narrows.broker.approvals.terminal import TerminalKey
from narrows.contract.bundle import OPERATOR
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.wire.link import CONFIG, Link, ask, connect


class Operator:
    """What the operator and the approvers would type. Every check of the kernel still runs."""

    def __init__(self, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        self.folder, self._monkeypatch = folder, monkeypatch
        self._config = str(folder / CONFIG)
        self._keys: dict[str, TerminalKey] = {}

    def apply(self, file: str | Path | None = None, *, text: str | None = None) -> None:
        """A config file where it lies, or `text` as one in `folder`. `Client.from_env` follows."""
        if text is not None:
            (file := self.folder / CONFIG).write_text(text)
        self._config = os.path.abspath(file or CONFIG)
        self._monkeypatch.setenv("NARROWS_CONFIG", self._config)
        environ = {name: text for name, text in os.environ.items() if (name + text).isprintable()}
        link = Link(self._config, "apply.apply", config=self._config, environ=environ)
        for _ in link:
            link.send(True)

    def secret(self, name: str, value: str) -> None:
        """For the config that was last applied."""
        self._ask("secret.set", name=name, value=value)

    def act_for(self, person: str) -> None:
        """Clients that are made from now on start this person's tasks, with no token."""
        self._monkeypatch.setenv("NARROWS_PRINCIPAL", person)

    def pending(self) -> list[Object]:
        """What an approver would be shown."""
        return list(self._ask("approvals.pending"))

    def approve(self, request: Refused | str, person: str = OPERATOR) -> None:
        """A `Pending`, or a request's id. It is refused if that person may not approve it."""
        if person not in self._keys:
            key = TerminalKey()
            self._ask("approvals.enrol", person=person, public=key.public, locked="")
            self._keys[person] = key
        begun = self._ask("approvals.begin", id=_id(request), person=person)
        proof = self._keys[person].prove(msgspec.convert(begun, Ceremony))
        self._ask("approvals.finish", proof=msgspec.to_builtins(proof))

    def reject(self, request: Refused | str) -> None:
        self._ask("approvals.reject", id=_id(request))

    def decisions(self) -> list[Object]:
        """From the log, oldest first. Each has `action` and `outcome`; a refusal has `code`."""
        records = self._ask("log.search", task="", refused=False, text="", limit=100_000)
        return [record for record in records if record["kind"] == "decision"]

    def _ask(self, operation: str, **arguments: Any) -> Any:
        return ask(self._config, operation, **arguments)


@pytest.fixture
def narrows_kernel(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Operator]:
    """It has a NARROWS_HOME of its own, so the developer's kernel and secrets are not touched."""
    for name in [name for name in os.environ if name.startswith("NARROWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NARROWS_HOME", str(tmp_path_factory.mktemp("narrows-home")))
    yield Operator(tmp_path_factory.mktemp("narrows-project"), monkeypatch)
    if connection := connect():
        connection.close()
        with suppress(Refused):  # it may leave before it answers
            ask(None, "kernel.shutdown")


def _id(request: Refused | str) -> str:
    return request if isinstance(request, str) else request.pending
