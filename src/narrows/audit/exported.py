"""The file that `narrows log export` prints, and its check, which needs no kernel and no store.

Each line is a record with a `hash` over all lines so far. The last line signs the last hash.
"""

from codecs import BOM_UTF8
from collections.abc import Collection, Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from narrows.audit.record import GENESIS
from narrows.contract.canonical import Object, digest, parse
from narrows.contract.published import Vouched, verify_published
from narrows.contract.refusal import Refused
from narrows.contract.signed import verify

MAX_LINE = 2**20


class Exported(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    tenant: str
    time: float
    records: int
    removed: int  # older ones, by retention
    hash: str
    keys: str  # a digest of the last line's


class Closing(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1]
    tenant: str
    checkpoint: str
    keys: list[Vouched]  # their nonce is the last hash


def linked(previous: str, record: Object) -> str:
    return digest("export", [previous, record])


def keys_digest(keys: list[Vouched]) -> str:
    return digest("export.keys", msgspec.to_builtins(keys))


def verify_export(lines: Iterable[bytes], roots: Collection[str]) -> Exported:
    hash, records, closing = GENESIS, 0, None
    for number, raw in enumerate(lines, 1):
        if not (raw := raw.removeprefix(BOM_UTF8).strip()):
            continue
        try:
            line = parse(raw)
            if closing or not isinstance(line, dict):
                raise _broken(f"Line {number} is not part of the export.")
            if "checkpoint" in line:
                closing = msgspec.convert(line, Closing)
            elif line.pop("hash", None) != (hash := linked(hash, line)):
                raise _broken(f"Line {number} was changed or moved, or one before it is missing.")
            else:
                records += 1
        except (Refused, msgspec.ValidationError) as error:
            if getattr(error, "code", "") == "log.broken":
                raise
            raise _broken(f"Line {number} is no line of an export. {error!s:.200}") from None
    if closing is None:
        raise _broken(f"The file ends after {records} records, with no checkpoint.")
    try:
        keys = verify_published(closing.keys, roots, tenant=closing.tenant, line="log", nonce=hash)
        signed, _ = verify(closing.checkpoint, "narrows-export+jws", keys, Exported)
    except Refused as refusal:
        if refusal.code == "keys.unpinned":  # anyone can make up a file and sign it
            reason = "The file's lines agree, but no root that is trusted here vouches for them."
            remedy = "Add --root ID. `narrows key list` shows the root where the log is kept."
            raise Refused(refusal.code, reason, remedy) from None
        signed = None
    found = closing.tenant, records, hash, keys_digest(closing.keys)
    if signed is None or (signed.tenant, signed.records, signed.hash, signed.keys) != found:
        raise _broken(f"The {records} records in the file are not those that were signed.")
    return signed


def _broken(reason: str) -> Refused:
    return Refused("log.broken", reason, "Do not rely on this file. Export the log again.")
