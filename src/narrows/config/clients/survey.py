"""Which of the clients' servers narrows can try to take over, and under which names."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import msgspec

from narrows.config import builtin
from narrows.config.adoption import Adoption, adopt
from narrows.config.clients import entries, files
from narrows.config.schema import ServerTable
from narrows.contract.refusal import Refused

_RESERVED = (*builtin.NAMES, "agent")


@dataclass
class Candidate:
    adoption: Adoption
    known: bool  # narrows.toml has it already
    places: list[tuple[files.Listing, str]] = field(default_factory=list)


class Survey:
    def __init__(self, folder: Path, known: Mapping[str, ServerTable], environ: Mapping[str, str]):
        self._folder, self._known, self._environ = folder, known, environ
        self.candidates: dict[str, Candidate] = {}
        self.listings: list[files.Listing] = []
        self.left: list[str] = []

    def read(self, found: Iterable[Path], *, named: bool) -> None:
        """A file that cannot be read stops nothing, unless the operator `named` it."""
        for file in found:
            try:
                listings = list(files.listings(file, self._folder))
                if named and not any(listing.servers for listing in listings):
                    reason = f"{file} lists no MCP servers."
                    raise Refused("client.empty", reason, "Name a client's MCP config.")
            except Refused as refusal:
                if named:
                    raise
                self.left.append(str(refusal))
                continue
            for listing in listings:
                self._read(listing)

    def drop(self, candidate: Candidate, why: Refused) -> None:
        del self.candidates[candidate.adoption.name]
        first, *rest = why.reason.splitlines()  # a server's last words may be a long trace
        told = "\n".join([first, *rest[:-3][:6], *rest[-3:], why.remedy]).strip()
        self.left += [f"{name} in {listing.file}: {told}" for listing, name in candidate.places]

    def _read(self, listing: files.Listing) -> None:
        gateways = [entry for entry in listing.servers.values() if entries.is_gateway(entry)]
        if listing.everywhere and any(str(self._folder) not in _folders(g) for g in gateways):
            self.left.append(f"{listing.file} already uses the gateway of another project.")
            return
        self.listings.append(listing)
        for name, entry in listing.servers.items():
            if entry not in gateways:
                try:
                    found = entries.understand(listing, name, self._folder, self._environ)
                    self._candidate(name, found).places.append((listing, name))
                except Refused as refusal:
                    self.left.append(f"{name} in {listing.file}: {refusal}")

    def _candidate(self, called: str, found: entries.Found) -> Candidate:
        """One for a server that several clients list alike, and two for two that differ."""
        for candidate in self.candidates.values():
            if _settings(candidate.adoption.found) == _settings(found):
                return candidate
        for name in _names(called):
            adoption, known = adopt(name, found, self._folder), self._known.get(name)
            if name not in self.candidates and (
                not known
                or _settings(known) == _settings(msgspec.convert(adoption.table, ServerTable))
            ):
                return self.candidates.setdefault(name, Candidate(adoption, bool(known)))
        raise AssertionError("the names have no end")


def _names(called: str) -> Iterator[str]:
    name = re.sub(r"[^\w-]+", "-", called, flags=re.ASCII).strip("-")[:48] or "server"
    if name not in _RESERVED:
        yield name
    yield from (f"{name}-{number}" for number in count(2))


def _settings(server: entries.Found | ServerTable) -> tuple[object, ...]:
    return list(server.command), server.url, server.env, server.headers


def _folders(gateway: dict[str, list[object]]) -> list[str]:
    return [str(Path(str(word)).parent) for word in gateway["args"]]
