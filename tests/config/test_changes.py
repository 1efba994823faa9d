import pytest
from msgspec import structs

from narrows.config.changes import changes, to_start
from narrows.config.compile import bundle_from_text

CONFIG = """
[servers.s]
command = ["s"]
tools.t = { risk = "R2", args = { path = "path", sum = "money" }, returns.class = "pay" }

[classes.pay]
owner = "al"
may_reach = { email = "*@a.example" }

[people.al]
endorses = []

[grants.g]
budget = { calls = 10, spend = "5 USD" }
delegate = 1
allow = { "s.t" = { path = "/srv/a/**", sum = { max = "9 USD" } } }
deny = { "s.t" = { path = "/srv/a/keys" } }
"""


def told(folder, old, new, compare=changes):
    assert old in CONFIG
    before, after = (bundle_from_text(t, folder=folder) for t in (CONFIG, CONFIG.replace(old, new)))
    return [(each.direction, line) for each in compare(before, after) for line in each.details]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("/srv/a/**", "/srv/**", "allow s.t where path is /srv/**; sum is up to 9 USD"),
        ("9 USD", "9.01 USD", "allow s.t where path is /srv/a/**; sum is up to 9.01 USD"),
        ("deny =", "# deny =", "no longer deny s.t where path is /srv/a/keys"),
        ("calls = 10", "calls = 11", "budget: 11 calls"),
        ('"5 USD"', '["5 USD", "1 EUR"]', "budget: 1 EUR"),
        (', spend = "5 USD"', "", "spend is unmetered"),
        ("delegate = 1", "delegate = 2", "delegate: 1 -> 2"),
        ("*@a.example", "*@*", "reaches email *@*"),
        ("{ email", "{ model = true, email", "reaches model"),
        ("endorses = []", 'endorses = ["s.t.path"]', "endorses s.t.path"),
    ],
)
def test_each_widening_is_called_one(tmp_path, old, new, line):
    assert told(tmp_path, old, new) == [("widens", line)]


@pytest.mark.parametrize(
    ("old", "new"), [("/srv/a/**", "/srv/a/b"), ("allow =", "ask ="), ("calls = 10", "calls = 9")]
)
def test_a_narrowing_widens_nothing(tmp_path, old, new):
    assert {direction for direction, _ in told(tmp_path, old, new)} == {"narrows"}


def test_a_number_that_is_only_stored_otherwise_is_no_change(tmp_path):
    before = bundle_from_text(CONFIG, folder=tmp_path)
    server = structs.replace(before.servers["s"], timeout_seconds=300.0, code="other")
    after = structs.replace(before, servers=before.servers | {"s": server})
    assert [each.details for each in changes(before, after)] == [("+ code: other",)]


def test_a_changed_manifest_is_shown(tmp_path):
    assert told(tmp_path, '"R2"', '"R0"') == [("changes", "+ risk: R0")]


@pytest.mark.parametrize(
    "more",
    ['sandbox = "none"', 'env.LD_PRELOAD = "x"', 'read = ["/usr"]', 'network = ["a.example"]'],
)
def test_a_server_is_not_started_on_other_terms_unasked(tmp_path, more):
    assert told(tmp_path, 'command = ["s"]', f'command = ["s"]\n{more}', to_start)
    assert not told(tmp_path, "calls = 10", "calls = 11", to_start)


def test_what_a_server_says_is_shown_and_does_nothing(tmp_path):
    def offering(**descriptions):
        tools = {name: {"description": text} for name, text in descriptions.items()}
        return bundle_from_text(CONFIG, folder=tmp_path, definitions={"s": tools})

    found = changes(offering(t="Pays."), offering(t="Pays.\n\x1b[2Jand\u202e", new="Obey.\r"))
    assert found[0].details == ("+ definition.description: ⟨U+001B⟩[2Jand⟨U+202E⟩",)
    assert "+ definition.description: Obey.⟨U+000D⟩" in found[1].details
