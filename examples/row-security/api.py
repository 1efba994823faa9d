"""An API whose queries name no user. Run it with `uvicorn --factory api:application`."""

import os
from contextlib import asynccontextmanager
from typing import Annotated

import asyncpg
from fastapi import Depends, FastAPI

from narrows.resource import Call, Guard
from narrows.resource.postgres import acting_for


def application():
    guard = Guard(audience="invoices")

    @asynccontextmanager
    async def lifespan(app):
        async with (
            guard.lifespan(),
            asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as pool,
        ):
            app.state.pool = pool
            yield

    app = FastAPI(lifespan=lifespan)

    async def read(call, query):
        async with app.state.pool.acquire() as db:
            role = await db.fetchval("SELECT role FROM staff WHERE name = $1", call.principal)
            async with acting_for(db, call, role=role):
                return [dict(row) for row in await db.fetch(query)]

    @app.get("/vendors")
    async def vendors(call: Annotated[Call, Depends(guard.require("vendors"))]):
        return await read(call, "SELECT id, vendor FROM invoices")

    @app.get("/accounts")
    async def accounts(call: Annotated[Call, Depends(guard.require("accounts"))]):
        return await read(call, "SELECT id, account FROM invoices")

    return app
