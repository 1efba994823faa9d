import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from narrows.contract.canonical import canonical, parse
from narrows.contract.refusal import Refused
from narrows.contract.request import Request
from tests.contract.strategies import json_values
from tests.project import REPOSITORY

# The test pairs of RFC 8785's author are not ours to ship. They are used if they lie beside us.
VECTORS = sorted(REPOSITORY.parent.glob("*/vectors/jcs/input/*.json"))
REQUEST = Request(
    tenant="t",
    task="k",
    actor="a",
    principal="p",
    audience="s",
    action="s.x",
    arguments={},
    records={},
    reservation="r",
)


@pytest.mark.parametrize("file", VECTORS, ids=lambda file: file.stem)
def test_the_rfc_8785_vectors_pass(file):
    expected = (file.parent.parent / "output" / file.name).read_bytes()
    assert canonical(parse(file.read_bytes())) == expected


@given(json_values)
def test_the_canonical_form_is_that_of_an_independent_encoder(value):
    assert canonical(value) == rfc8785.dumps(value)


def test_keys_sort_by_utf16_and_control_characters_have_one_spelling():
    value = {"\ufb33": 1e21, "\U0001f600": "\x1f\x7f\n", "a": [0.5, -0.0]}
    assert canonical(value) == '{"a":[0.5,0],"😀":"\\u001f\x7f\\n","\ufb33":1e+21}'.encode()


@given(json_values, json_values)
def test_requests_whose_arguments_differ_never_share_a_hash(one, other):
    first, second = (structs.replace(REQUEST, arguments={"x": each}) for each in (one, other))
    assert (first.hash == second.hash) == (rfc8785.dumps(one) == rfc8785.dumps(other))


@given(st.text(min_size=1))
def test_text_counts_for_the_field_that_it_is_in(text):
    fields = ["tenant", "task", "actor", "principal", "audience", "action", "reservation"]
    changed = [structs.replace(REQUEST, **{name: getattr(REQUEST, name) + text}) for name in fields]
    changed += [
        structs.replace(REQUEST, **{name: {text: "1"}}) for name in ("records", "arguments")
    ]
    assert len({each.hash for each in (REQUEST, *changed)}) == len(changed) + 1


@pytest.mark.parametrize(
    "raw",
    [
        b'{"to": "a", "to": "b"}',
        b'{"to": "a", "t\\u006f": "b"}',
        b'"\\ud800"',
        b"9007199254740992",
        b"1e999",
        b"NaN",
        b'"\xff"',
        b"[" * 65 + b"1" + b"]" * 65 + b" ",
        b"[" * 100_000,
    ],
    ids=lambda raw: raw[:12].hex(),
)
def test_json_with_more_than_one_reading_is_refused(raw):
    with pytest.raises(Refused):
        canonical(parse(raw))
