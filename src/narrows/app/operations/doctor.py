from narrows.app.doctor.examine import examine
from narrows.app.doctor.report import Report
from narrows.app.door import Visit, operation


@operation
async def examined(visit: Visit, environ: dict[str, str]) -> Report:
    return await examine(visit.kernel, visit.tenant, environ, visit.folder)
