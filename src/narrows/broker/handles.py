"""Values that an agent can pass on but not read. A handle is good in one task only."""

import secrets

import msgspec

from narrows.broker import ledger
from narrows.contract.canonical import Json
from narrows.contract.grant import Budget
from narrows.contract.refusal import Refused
from narrows.store.database import Store
from narrows.wire.roles import HANDLE, Hidden, Origin


class Handles:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def hide(
        self, task: str, budget: Budget, data: Json, fields: tuple[str, ...], origin: Origin
    ) -> Json:
        """`data` with handles for `fields`. If it has none of them, all of it is hidden."""
        kept: dict[str, str] = {}

        def swap(value: Json, rest: str, field: str) -> Json:
            step, _, after = rest.partition(".")
            if rest and isinstance(value, list):
                return [swap(item, rest, field) for item in value]
            if rest and isinstance(value, dict):
                return {
                    key: swap(item, after, f"{field}.{key}") if step in (key, "*") else item
                    for key, item in value.items()
                }
            if value is None or (isinstance(value, str) and value in kept):
                return value
            handle = HANDLE + secrets.token_hex(16)
            where = msgspec.structs.replace(origin, field=field.removeprefix("."))
            kept[handle] = msgspec.json.encode(Hidden(value, where)).decode()
            return handle

        for field in fields:
            data = swap(data, field, "")
        if data and not kept:
            data = swap(data, "", "")
        async with self._store.transaction() as queries:
            await ledger.take(queries, task, budget, {"bytes": sum(map(len, kept.values()))})
            for handle, hidden in kept.items():
                await queries.one("INSERT INTO handles VALUES ($1, $2, $3)", handle, task, hidden)
        return data

    async def expand(self, task: str, handle: str) -> Hidden:
        row = await self._store.one(
            "SELECT hidden FROM handles WHERE handle = $1 AND task = $2", handle, task
        )
        if row is None:
            raise Refused("handle.unknown", f"{handle} is not a handle of this task.")
        return msgspec.json.decode(row[0], type=Hidden)
