from argparse import ArgumentParser, Namespace

from narrows.cli.output import report, say


def add_revocation(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--kind", action="append", choices=["grant", "agent", "key", "policy", "server"])
    add("--connected", action="store_true", help="cut no link")
    add("--repeat", type=int, default=1, metavar="N")
    add("--databases", nargs=2, default=["sqlite"] * 2, metavar=("CONTROL", "BROKER"),
        help="the URLs of two empty PostgreSQL databases (default: SQLite)")  # fmt: skip
    parser.set_defaults(run=_run)


def _run(options: Namespace) -> int:
    import asyncio

    return asyncio.run(_measure(options))


async def _measure(options: Namespace) -> int:
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from msgspec.structs import asdict

    from narrows.verify.revocation import KINDS, NETWORKS, measure

    networks = NETWORKS[:1] if options.connected else NETWORKS
    rounds = [(kind, each) for each in networks for kind in options.kind or KINDS] * options.repeat
    late = cases = 0
    with TemporaryDirectory(prefix="narrows-") as folder:
        async for case in measure(Path(folder), tuple(options.databases), rounds):
            cases, late = cases + 1, late + (case.measured_seconds > case.bound_seconds)
            line = f"{case.network:20}{case.kind:8}{case.point:9}{case.risk}"
            report(
                options,
                asdict(case),
                f"{line}  {case.measured_seconds:6.3f} s of {case.bound_seconds:g}",
            )
    if not options.json:
        say(f"{cases - late} of {cases} cases are inside their bound.", "red" if late else "green")
    return 1 if late else 0
