from narrows.app.approvals import approvals, web_url
from narrows.app.door import Visit, operation
from narrows.contract.bundle import OPERATOR


@operation
async def link(visit: Visit) -> str:
    """Signs the operator in, once. It approves nothing: that still takes a passkey."""
    kernel, tenant = visit.kernel, visit.tenant
    await kernel.control.current(tenant)
    secret = await approvals(kernel).passes.issue("enter", tenant, OPERATOR)
    return f"{await web_url(kernel, tenant)}/console/{tenant}/enter#{secret}"
