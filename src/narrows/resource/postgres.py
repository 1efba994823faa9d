"""Reads at the store: PostgreSQL itself decides what the delegating user may see."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from narrows.contract.refusal import Refused
from narrows.resource.call import Call

_SET = "SELECT set_config(key, value, true) FROM json_each_text($1::text::json)"
# PostgreSQL skips row security, without a word, for three sorts of role.
_BOUND = """
SELECT rolname::text = $1 AND NOT (rolsuper OR rolbypassrls OR EXISTS (
    SELECT FROM pg_class
    WHERE relrowsecurity AND NOT relforcerowsecurity AND pg_has_role(relowner, 'USAGE')
)) FROM pg_roles WHERE rolname = current_user
"""


@asynccontextmanager
async def acting_for(
    connection: Any, call: Call, *, role: str | None, readonly: bool = True
) -> AsyncIterator[None]:
    """A transaction on an asyncpg connection, under `role`, whose grants choose the columns.

    Policies choose the rows by `current_setting('narrows.principal')`. There are also `actor`,
    `task`, `action` and `request`. All of it ends with the transaction, so pools are safe.
    """
    if not role:
        raise call.error(Refused("rows.role", f"{call.principal:.80} has no role in this store."))
    if connection.is_in_transaction():
        raise RuntimeError("acting_for begins the transaction, so that the role ends with it")
    settings = {
        "narrows.principal": call.principal,
        "narrows.actor": call.actor,
        "narrows.task": call.task,
        "narrows.action": call.artifact.detail.action,
        "narrows.request": call.hash,
        "role": role,
    }
    try:
        async with connection.transaction(readonly=readonly):
            await connection.execute(_SET, json.dumps(settings))
            if not await connection.fetchval(_BOUND, role):
                reason = f"Row security does not bind the role {role:.80}."
                remedy = "Use one that owns no table, and is neither SUPERUSER nor BYPASSRLS."
                raise call.error(Refused("rows.role", reason, remedy))
            yield
    except Exception as error:
        if getattr(error, "sqlstate", "") != "42501":  # insufficient_privilege
            raise
        reason = f"The store does not give this to {call.principal:.80}."
        raise call.error(Refused("rows.forbidden", reason)) from error
