from contextlib import suppress

from narrows.app.door import Visit, operation
from narrows.app.kernel import Kernel
from narrows.audit.record import Record
from narrows.contract.lease import Timing
from narrows.contract.refusal import Refused
from narrows.contract.signed import Line
from narrows.control.control import Control
from narrows.store.keyring import Key, Keyring
from narrows.wire.roles import Unreachable


@operation
async def listed(visit: Visit) -> list[Key]:
    rings = _keyrings(visit.kernel).values()
    return [key for keyring in rings for key in await keyring.keys(visit.tenant)]


@operation
async def rotate(visit: Visit, line: Line, uri: str, public: str) -> str:
    kernel, tenant = visit.kernel, visit.tenant
    if (keyring := _keyrings(kernel).get(line)) is None:
        place = "control" if line == "bundle" else "a broker"
        raise Refused("fleet.role", f"This is the {kernel.role}.", f"Run that at {place}.")
    before = (await keyring.keys(tenant))[-1]
    if before.kept != "store" and not uri:
        reason = f"The {line} key is kept at {before.kept}, and so the next needs a place too."
        raise Refused("key.uri", reason, "Add --uri URI, or `--uri store` to keep it in the store.")
    signer = await keyring.rotate(tenant, "" if uri == "store" else uri, public)
    if line in ("broker", "svid"):  # control retires a bundle key; logs and roots keep theirs
        await keyring.retire(tenant, signer.id, await _longest_life(kernel, tenant))
        await kernel.broker.changed(tenant)
    await _note(visit, "key.rotate", line=line, key=signer.id)
    return signer.id


async def revoke(visit: Visit, id: str) -> None:
    """For `narrows revoke key`. The deny-list comes first, since it is pushed."""
    kernel, tenant = visit.kernel, visit.tenant
    lines = {key.id: key.line for key in await listed(visit)}
    if kernel.role == "broker" and id not in lines:
        if bundle := kernel.bundles.known(tenant):
            lines[bundle.key] = "bundle"
        with suppress(Unreachable):  # the deny-list is the broker's, and needs no control
            lines |= {key["kid"]: "bundle" for key in await kernel.control.keys(tenant)}
    match lines.get(id):
        case None:
            reason = f"There is no key {id:.80}."
            raise Refused("revoke.unknown", reason, "See `narrows key list`.")
        case "log":
            reason = "A log key stays, since all that it has signed would stop verifying."
            raise Refused("key.log", reason, "Run `narrows key rotate log`.")
        case "root":
            await kernel.log_keys.roots.revoke(tenant, id)
            (kernel.home / "roots" / id).unlink(missing_ok=True)
            await _note(visit, "revoke", name=f"key:{id}")
        case _ if kernel.role == "control":
            await _note(visit, "revoke", name=f"key:{id}")
        case _:
            await kernel.broker.revoke(tenant, "key", id)
    if lines[id] == "bundle":
        try:
            await kernel.control.revoke_key(tenant, id)
        except Unreachable as cut:
            reason = f"No point takes the key now, but control may still sign with it. {cut.reason}"
            raise Unreachable(cut.code, reason, "Revoke it again once control is back.") from None


def _keyrings(kernel: Kernel) -> dict[Line, Keyring]:
    """Those in this process's store."""
    rings = [kernel.log_keys.roots]
    if isinstance(kernel.control, Control):
        rings.append(kernel.control.keyring)
    if kernel.role in ("", "broker"):
        rings += kernel.broker.keyring, kernel.broker.svid_keys
    return {keyring.line: keyring for keyring in (*rings, kernel.log_keys)}


async def _longest_life(kernel: Kernel, tenant: str) -> float:
    """Of what a key has signed by now."""
    try:
        timing = (await kernel.broker.bundles.recent(tenant)).bundle.timing
    except Refused:  # a key can be rotated whatever has become of the bundle
        timing = Timing()
    return timing.token + timing.lease + timing.grace + timing.skew


async def _note(visit: Visit, kind: str, **detail: str) -> None:
    await visit.kernel.log.write(Record(tenant=visit.tenant, kind=kind, detail=detail))
