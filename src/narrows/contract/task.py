"""A task: one run of an agent for a principal."""

from functools import cached_property

from msgspec import Struct

from narrows.contract.grant import Grant


class Task(Struct, frozen=True, kw_only=True, dict=True):
    id: str
    tenant: str
    agent: str
    principal: str
    roles: frozenset[str] = frozenset()  # what the identity provider said of the principal
    grants: tuple[str, ...]  # the named grants that bound it, its root's first
    ancestors: tuple[str, ...] = ()  # from the root down
    delegators: tuple[str, ...] = ()  # the agents of those ancestors
    reads: tuple[str, ...] = ()  # the folders that its tree's sandbox mounts
    writes: tuple[str, ...] = ()

    @property
    def root(self) -> str:
        return self.ancestors[0] if self.ancestors else self.id

    @cached_property
    def names(self) -> tuple[str, ...]:
        """I5: revoking any of these revokes the task."""
        return (
            f"ended:{self.id}",
            *(f"task:{id}" for id in (*self.ancestors, self.id)),
            *(f"grant:{name}" for name in self.grants),
            *(f"agent:{name}" for name in (*self.delegators, self.agent)),
            *(f"suspended:{id}" for id in (*self.ancestors, self.id)),
        )


class Authority(Struct, frozen=True, kw_only=True):
    """What a task may do under one version of the bundle."""

    bundle: int
    grant: Grant  # what it was issued, cut down to what the bundle now says
    could_hold: frozenset[str]  # every class that its tree holds or can come to hold
    slots: dict[str, int] = {}  # the concurrency of the task, and of each ancestor
