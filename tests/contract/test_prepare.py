import pytest

from narrows.contract import canonical
from narrows.contract.kinds import MAX_TARGET_LENGTH, Place
from narrows.contract.manifest import Argument, Errand, Returns
from narrows.contract.prepare import MAX_TARGETS, prepare, target
from tests.contract.rig import ACTION, bundle, code, tool

TOOL = tool(
    arguments={
        "repo": Argument("path"),
        "file": Argument("path", base="repo"),
        "cc": Argument("email"),
        "price": Argument("money", currency="USD"),
        "note": Argument("content"),
        "readers": Argument(lookup=Errand("s.readers")),
        "edits.old": Argument("content"),
        "edits.path": Argument("path"),
    }
)


def prepared(arguments, the_tool=TOOL):
    return prepare(the_tool, arguments, Place("/p"))


@pytest.mark.parametrize(
    ("given", "forwarded", "targets"),
    [
        (
            {"repo": "r", "file": "x/../a"},
            {"repo": "/p/r", "file": "/p/r/a"},
            "repo=/p/r file=/p/r/a",
        ),
        ({"cc": "", "note": None, "edits": None}, None, ""),
        ({"repo": "a b"}, {"repo": "/p/a b"}, "repo=/p/a b"),
        ({"price": 1.5}, None, "price=1.50 USD"),
        ({"price": "2 usd"}, {"price": "2"}, "price=2 USD"),
        (
            {"edits": [{"old": "x", "path": "a"}]},
            {"edits": [{"old": "x", "path": "/p/a"}]},
            "edits.path=/p/a",
        ),
        ({"edits.old": "x"}, None, "'edits.old'=x"),
        ({"a.b": "", "other": {"b": 1}}, None, 'a.b= other={"b":1}'),
    ],
)
def test_what_is_forwarded_is_what_was_judged(given, forwarded, targets):
    call = prepared(given)
    assert call.arguments == (forwarded or given)
    assert " ".join(f"{each.argument}={each.text}" for each in call.targets) == targets


def test_content_is_judged_by_its_own_name_and_null_is_no_content():
    call = prepared({"edits": [{"old": "x"}, {"old": "y"}], "note": None})
    assert call.content == {"edits.old"}
    assert [value.text for value in call.values("edits.old")] == ["x", "y"]


def test_a_default_is_filled_in_and_judged():
    defaults = tool(arguments={n: Argument(default="main") for n in ("branch", "base.branch")})
    assert prepared({}, defaults).arguments == {"branch": "main"}
    call = prepared({"branch": None, "base": {}}, defaults)
    assert call.arguments == {"branch": "main", "base": {"branch": "main"}}
    assert len(call.targets) == 2
    assert prepared({"branch": "dev"}, defaults).arguments == {"branch": "dev"}


@pytest.mark.parametrize("given", [{"readers": "me"}, {"file": "a"}, {"repo": 1}, {"price": True}])
def test_a_target_that_cannot_be_judged_is_refused(given):
    assert code(prepared, given) == "request.target"


def test_input_past_a_limit_is_refused(monkeypatch):
    assert len(prepared({"id": [1] * MAX_TARGETS}).targets) == MAX_TARGETS
    assert code(prepared, {"id": [1] * (MAX_TARGETS + 1)}) == "request.too_large"
    assert code(canonical.canonical, "\ud800") == "request.malformed"
    assert code(canonical.parse, b"NaN") == "request.malformed"
    monkeypatch.setattr(canonical, "MAX_BYTES", 4)
    assert canonical.parse(b"1234") == 1234
    assert code(canonical.parse, b"12345") == "request.too_large"


@pytest.mark.parametrize("around", [lambda inner: [inner], lambda inner: {"a": inner}])
def test_values_nest_as_deep_as_the_limit_and_no_deeper(around):
    value = None
    for _ in range(canonical.MAX_DEPTH):
        value = around(value)
    assert canonical.parse(canonical.canonical(value)) == value
    assert code(canonical.canonical, around(value)) == "request.too_deep"


def test_a_field_is_found_through_lists_and_wildcards():
    data = {"a": [{"b": 1}, {"b": [2, None]}, "text"], "c": {"b": 3}}
    assert list(canonical.select(data, "a.b")) == [1, 2]
    assert list(canonical.select(data, "*.b")) == [1, 2, 3]


def test_a_call_is_held_to_the_pinned_schema_and_its_value_is_not_repeated():
    schema = {"properties": {"n": {"type": "integer"}}, "required": ["n"]}
    pinned = bundle(tool(definition={"inputSchema": schema}))
    pinned.check_schema(ACTION, {"n": 1})
    bundle().check_schema(ACTION, {"n": "anything"})
    assert code(pinned.check_schema, ACTION, {}) == "request.schema"
    with pytest.raises(Exception, match="at n: the value is not"):
        pinned.check_schema(ACTION, {"n": "s3cret"})


def test_a_schema_cannot_make_the_kernel_read_a_file(tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    pinned = bundle(tool(definition={"inputSchema": {"$ref": file.as_uri()}}))
    with pytest.raises(Exception, match=r"schema\.json"):
        pinned.check_schema(ACTION, {})


def test_a_nested_argument_takes_its_label_from_the_records_that_it_matches():
    nested = {
        "to.vendor": Argument(records="vendors"),
        "iban": Argument(matches="to.vendor.account"),
    }
    assert tool(arguments=nested).label("iban") == "vendors.account"


def test_the_edges_of_each_kind():
    def normal(kind, raw, folder=""):
        return target("x", Argument(kind), raw, Place(folder)).text

    assert normal("path", "a/b") == "a/b"
    assert normal("path", "a" * MAX_TARGET_LENGTH)
    amounts = [target("x", Argument(), raw, Place()).amount for raw in (5, 0.5, "5", True)]
    assert amounts == [5, 0.5, None, None]
    assert normal("path", "a\\b", "/p") == "/p/a\\b"
    assert normal("email", "a@b.test") == "a@b.test"
    assert normal("money", "9007199254740991 JPY") == "9007199254740991 JPY"
    for refused in (
        ("url", "ftp://a.example/"),
        ("money", "9007199254740992 JPY"),
        ("account", "a_1"),
    ):
        assert code(normal, *refused) == "request.target"


def test_an_errand_takes_only_what_its_template_names():
    errand = Errand("s.undo", {"a": "$args.x.y", "b": "$args.x.y.z", "c": "$other", "d": 1})
    assert errand.filled(args={"x": {"y": 5}}) == {"a": 5, "b": None, "c": "$other", "d": 1}
    assert Returns(hidden=("a",)).inspected and not Returns(frozenset("c")).inspected


def test_a_word_of_a_command_line_cannot_be_an_option():
    word = Argument(positional=True)
    assert target("x", word, "a-b", Place()).text == "a-b"
    assert target("x", Argument(), "-b", Place()).text == "-b"
    assert code(target, "x", word, " --upload-pack=x", Place()) == "request.target"


@pytest.mark.parametrize(
    ("kind", "given", "meant"),
    [
        ("integer", "5", 5),
        ("string", 5, "5"),
        ("boolean", "True", True),
        ("array", '["a"]', ["a"]),
        ("number", "$1.50", 1.5),
        ("string", None, "left out"),
        ("string", 1.5, "refused"),
        ("integer", "five", "refused"),
        ("null", "null", "refused"),
    ],
)
def test_a_slip_of_type_is_mended_only_where_the_schema_leaves_one_meaning(kind, given, meant):
    rows = {"items": {"properties": {"x": {"type": kind}}}}
    pinned = bundle(
        tool(
            definition={"inputSchema": {"properties": {"rows": rows}}},
            arguments={"rows.x": Argument("money", currency="USD" * (kind == "number"))},
        )
    )
    if meant == "refused":
        assert code(pinned.check_schema, ACTION, {"rows": [{"x": given}]}) == "request.schema"
    else:
        row = {} if meant == "left out" else {"x": meant}
        assert pinned.check_schema(ACTION, {"rows": [{"x": given}]}) == {"rows": [row]}


def test_too_many_values_are_refused_and_marks_inside_a_string_are_not_counted(monkeypatch):
    monkeypatch.setattr(canonical, "MAX_VALUES", 10)
    for text in ("a" * 40, '\\",' * 40):
        assert canonical.parse(canonical.canonical([text])) == [text]
    assert code(canonical.parse, canonical.canonical([[]] * 20)) == "request.too_large"


def test_an_undo_runs_only_if_the_result_says_what_to_undo():
    undo = Errand("s.cancel", {"draft": "$result.id"})
    assert undo.undoing({}, {"id": "d-1"}) == Errand("s.cancel", {"draft": "d-1"})
    assert undo.undoing({}, {"id": ""}) is None
