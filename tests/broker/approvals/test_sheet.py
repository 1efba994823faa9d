import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from narrows.broker.approvals.sheet import exact, prose, sheet
from narrows.contract.manifest import Argument, Errand
from tests.broker.approvals.office import INVOICE, NEW, ON_RECORD, RELEASE, tools
from tests.world import TENANT


async def sheet_of(office, id):
    return sheet(await office.service.case(TENANT, id))


async def test_it_shows_old_and_new_values_their_origin_and_the_attestation(office):
    await office.open(verified=True)
    mail = await office.call("mail.read", {"id": "m-1"})
    await office.attest(id := await office.ask(arguments=INVOICE | {"account": mail["account"]}))
    shown = await sheet_of(office, id)
    fields = {field.name: field for field in shown.fields}
    assert {name: field.value for name, field in fields.items()} == INVOICE
    assert (fields["account"].value, fields["account"].on_record) == (NEW, ON_RECORD)
    assert "from mail.read" in fields["account"].origin
    assert fields["amount"].origin == "Written by the agent"
    assert [name for name, field in fields.items() if field.doubted] == ["account", "amount"]
    assert [each.status[:9] for each in shown.conditions if each.met] == ["Confirmed"]
    assert dict(shown.particulars)["Relies on"].startswith("vendors/v-123, version 17")


async def test_it_says_who_has_approved_and_who_still_can(office):
    await office.approve(id := await office.ask("pay.release", RELEASE), "dana")
    await office.service.approvers.remove(TENANT, "tom")
    assert [each.status for each in (await sheet_of(office, id)).conditions] == [
        "Approved by dana",
        "Approved by dana. Waiting for tom (not enrolled)",
    ]


async def test_nothing_is_shortened_or_left_out(office):
    arguments = {"to": ["a@example.com", "b@example.com"], "body": "x" * 100_000}
    arguments |= {"none": None, "empty": [], "nested": [["deep"], None], "long": "y" * 20_000}
    shown = await sheet_of(office, await office.ask("mail.send", arguments))
    values = [(field.name, "".join(field.value.split())) for field in shown.fields]
    assert sorted(values) == [
        ("body", "x" * 100_000),
        ("empty", "[]"),
        ("long", "y" * 20_000),
        ("nested", '[["deep"],null]'),
        ("nested", "deep"),
        ("nested", "null"),
        ("none", "null"),
        ("to", "a@example.com"),
        ("to", "b@example.com"),
    ]


async def test_it_shows_a_target_that_is_no_argument(office):
    readers = Argument("email", lookup=Errand("mail.readers"))
    touch = tools()["wiki.touch"]
    shared = structs.replace(touch, arguments=touch.arguments | {"readers": readers})
    lookup = structs.replace(touch, name="readers", risk="R0", arguments={})
    await office.open(tools=tools() | {"wiki.touch": shared, "mail.readers": lookup})
    office.world.servers.answers["mail.readers"] = ["outsider@example.org"]
    shown = await sheet_of(office, await office.ask("wiki.touch", {"page": "home"}))
    [found] = [field for field in shown.fields if field.name == "readers"]
    assert found.value == "outsider@example.org" and "mail.readers" in found.origin


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("p\u0430ypal", "p⟨U+0430⟩ypal"),
        ("\uff50ay 1\uff100", "⟨U+FF50⟩ay 1⟨U+FF10⟩0"),
        ("a\u202eb\u200bc\rd\x1b[2J\x9b", "a⟨U+202E⟩b⟨U+200B⟩c⟨U+000D⟩d⟨U+001B⟩[2J⟨U+009B⟩"),
        ("Привет, café 日本語\nשם", "Привет, café 日本語\nשם"),
    ],
)
def test_content_reads_as_itself_unless_it_is_in_disguise(text, shown):
    assert prose(text) == shown


@given(st.text() | st.text(" \n⟨⟩U+0A"))
def test_what_is_shown_has_one_reading(text):
    def read(shown):
        return re.sub(r"⟨U\+([0-9A-F]+)⟩", lambda code: chr(int(code[1], 16)), shown)

    assert read(exact(text)) == read(prose(text)) == text
    assert re.fullmatch(r"[ -~⟨⟩]*", exact(text)) and exact(text) == exact(text).strip()
