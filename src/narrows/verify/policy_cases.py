"""An operator's own cases, through the real `prepare`, `vouch` and `decide`.

A case states the facts that a kernel would gather, so nothing is started, signed or contacted.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from narrows.broker.records import Row, vouch
from narrows.config.compile import compile_bundle
from narrows.config.keys import Key, nearest, read_toml
from narrows.config.load import load, read_text
from narrows.config.servers import outline
from narrows.contract.assurance import SCORES
from narrows.contract.bundle import OPERATOR, Bundle
from narrows.contract.canonical import Object, as_text
from narrows.contract.decide import Facts, decide, not_granted
from narrows.contract.kinds import Kind, Place, Value, read
from narrows.contract.lease import Health
from narrows.contract.needs import Approval, Attestation
from narrows.contract.prepare import prepare
from narrows.contract.refusal import Refused
from narrows.contract.task import Authority, Task
from narrows.contract.trusted import TrustedBundle
from narrows.point import evidence
from narrows.point.lookups import look_up
from narrows.point.tenancy import View
from narrows.wire.home import home
from narrows.wire.places import place_of
from narrows.wire.roles import How, Proposal, Ruling
from narrows.wire.upstream import Reply

_NOW = 0.0


class Case(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    call: str
    args: dict[str, Any] = {}
    expect: Literal["allow", "escalate", "deny"]
    code: str = ""
    grant: str = "default"
    principal: str = OPERATOR
    roles: list[str] = []
    agent: str = "local"
    depth: Annotated[int, Meta(ge=0, le=16)] = 0
    classes: list[str] = []
    scores: dict[str, Annotated[int, Meta(ge=0, le=100)]] = {}
    approved_by: list[str] = []
    attested_by: list[str] = []


class Cases(Struct, frozen=True, forbid_unknown_fields=True):
    case: list[Case] = []
    records: dict[str, dict[str, dict[str, Any]]] = {}  # by source, then by key
    results: dict[str, Any] = {}  # what each action that the kernel looks up in would answer

    async def row(self, bundle: Bundle, records: str, kind: Kind, key: Value) -> Row | None:
        for written, fields in self.records.get(records, {}).items():
            try:
                if read(kind, written, Place()).parts == key.parts:
                    return Row(written, "1", {name: as_text(v) for name, v in fields.items()})
            except ValueError:
                continue
        return None

    async def look_up(self, action: str, arguments: Object, how: How) -> Reply:
        if action not in self.results:
            raise _Unstated(action)
        return Reply(data=self.results[action])


class Result(Struct, frozen=True, kw_only=True):
    file: str
    name: str
    passed: bool
    expected: str
    outcome: str
    code: str
    reason: str


class _Unstated(Exception):
    pass


def compiled(config: str) -> tuple[TrustedBundle, list[str]]:
    """The config as it is on disk, with the tools that its manifests name, and its warnings."""
    loaded = load(config)
    bundle = compile_bundle(loaded, outline(loaded, "test", Path(home())), {})
    return TrustedBundle(**structs.asdict(structs.replace(bundle, not_after=1))), loaded.warnings


async def run(bundle: TrustedBundle, file: str) -> list[Result]:
    key = Key(file)
    cases, results = read_toml(read_text(file, key, {}), Cases, file), []
    if not cases.case:
        raise key.wrong("has no cases", "Start each with [[case]].")
    _require_known(key / "records", cases.records, bundle.records)
    for n, case in enumerate(cases.case):
        _require_names(key / "case" / n, case, bundle)
        try:
            outcome, code, reason = await _outcome(bundle, cases, case)
        except _Unstated as unstated:
            fix = f'State its answer under [results."{unstated}"].'
            raise (key / "case" / n).wrong(f"makes the kernel call {unstated}", fix) from None
        results.append(
            Result(
                file=file,
                name=case.name,
                passed=outcome == case.expect and case.code in ("", code),
                expected=f"{case.expect} {case.code}".strip(),
                outcome=outcome,
                code=code,
                reason=reason,
            )
        )
    return results


def _require_names(key: Key, case: Case, bundle: Bundle) -> None:
    """A misspelt name would be refused, and so pass for the refusal that the case is about."""
    _require_known(key / "call", [case.call], bundle.tools)
    _require_known(key / "grant", [case.grant], bundle.grants)
    taken = {name.partition(".")[0] for name in bundle.tools[case.call].arguments}
    _require_known(key / "args", case.args, taken)
    _require_known(key / "classes", case.classes, bundle.classes)
    _require_known(key / "scores", case.scores, SCORES)
    _require_known(key / "approved_by", case.approved_by, bundle.people)
    _require_known(key / "attested_by", case.attested_by, bundle.verifiers)


def _require_known(key: Key, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            fault = f"names `{name:.80}`, which the config and its manifests do not"
            raise key.wrong(fault, nearest(name, known, "Declare it there."))


async def _outcome(bundle: TrustedBundle, cases: Cases, case: Case) -> tuple[str, str, str]:
    task = Task(
        id="test",
        tenant=bundle.tenant,
        agent=case.agent,
        principal=case.principal,
        roles=frozenset(case.roles),
        grants=(case.grant,),
        ancestors=("parent",) * case.depth,
        delegators=(case.agent,) * case.depth,
    )
    try:
        proposal, ruling = await _decided(bundle, cases, case, task)
        record = evidence.decided(proposal, ruling, bundle.tools[case.call])
    except Refused as refusal:
        record = evidence.refused(task, case.call, refusal)
    return record.outcome, record.code, record.reason


async def _decided(
    bundle: TrustedBundle, cases: Cases, case: Case, task: Task
) -> tuple[Proposal, Ruling]:
    action, grant, classes = case.call, bundle.grants[case.grant], frozenset(case.classes)
    if action not in grant.permits:
        raise not_granted(action)
    tool, authority = bundle.tools[action], Authority(bundle=0, grant=grant, could_hold=classes)
    place = place_of(bundle.servers[tool.server], bundle.folder)
    call = prepare(tool, bundle.check_schema(action, case.args), place)
    call, _ = await look_up(cases.look_up, View(bundle, authority, _NOW), action, call, place)
    call = (await vouch(cases, bundle, grant, action, call)).call
    request = bundle.request(task, action, call.arguments, "", {})
    facts = Facts(
        task=task,
        authority=authority,
        call=call,
        health=Health.HEALTHY,
        classes=classes,
        scores=dict.fromkeys(SCORES, 0) | case.scores,
        approvals=tuple(Approval(who, who, request.hash, _NOW + 1) for who in case.approved_by),
        attestations=tuple(
            Attestation(who, who, request.hash, {}, True, _NOW) for who in case.attested_by
        ),
    )
    proposal = Proposal(
        task=task, bundle=0, health=facts.health, action=action, call=call, reservation=""
    )
    return proposal, Ruling(decision=decide(request, bundle, facts, _NOW), hash=request.hash)
