"""The doctor's last report."""

import msgspec
from starlette.responses import Response

from narrows.console.desk import Visitor


async def posture(visitor: Visitor) -> Response:
    query = "SELECT report FROM posture WHERE tenant = $1"
    row = await visitor.desk.broker.store.one(query, visitor.tenant)
    return await visitor.page("posture", report=row and msgspec.json.decode(row[0]))
