import pytest
from msgspec import structs

from narrows.contract.bundle import DataClass
from narrows.contract.constraint import ANYTHING, Option, Range
from narrows.contract.decide import Allow
from narrows.contract.flow import OWN_CONNECTION, stores, uncleared, within_reach
from narrows.contract.grant import Asked, Budget, Permit, narrow
from narrows.contract.kinds import Place
from narrows.contract.manifest import Argument, Server
from narrows.contract.needs import Need
from narrows.contract.prepare import prepare
from tests.contract.rig import ACTION, bundle, decided, exactly, granting, tool

TO_SERVER = Need("declassify", "secret", "server:s")
TO_ORIGIN = Need("declassify", "secret", "url:https://x.example:8443")
CONNECTION = prepare(
    tool(arguments={"url": Argument("url")}),
    {"server": "s", "url": "https://x.example:8443/a"},
    Place(),
)


def test_only_a_call_that_the_operator_spelled_out_carries_no_data():
    names = dict.fromkeys(["q", "n", "box", "box.q"], Argument())
    remote = bundle(tool(arguments=names))
    spelled = {"q": exactly("a"), "box.q": exactly("a"), "n": (Option(range=Range(2, 2)),)}
    grant = granting(Permit(spelled))
    for fixed in ({"q": "a"}, {"q": ["a"], "n": 2}, {"q": None}, {"box": {"q": "a"}}):
        assert decided(remote, grant, fixed, classes=["secret"]) == Allow("R0")
    anything = granting(Permit({"box.q": ANYTHING}))
    assert decided(remote, anything, {"box": {"q": "a"}}, classes=["secret"]).needs == (TO_SERVER,)
    for padded in (["a", "a"], ["a", None], [[], "a"], [["a"]], [None, None]):
        for call in ({"q": padded}, {"box": {"q": padded}}, {"box": [{"q": padded}], "n": None}):
            assert decided(remote, grant, call, classes=["secret"]).needs == (TO_SERVER,)


def test_a_fixed_call_can_still_name_a_file_that_its_server_mounts():
    reads = bundle(server=Server(command=("x",), read=("/p",), network=("x.example",)))
    assert decided(reads, granting(), {}, classes=["secret"]).needs == (TO_SERVER,)


def test_a_parent_cannot_spell_a_secret_into_its_childs_grant():
    asked = Asked(allow={ACTION: ({"q": exactly("s3cret")},)}, budget=Budget())
    child = narrow(granting(Permit({"q": ANYTHING}), depth=1), asked)
    assert decided(bundle(), child, {"q": "s3cret"}, classes=["secret"]).needs == (TO_SERVER,)


@pytest.mark.parametrize(
    ("server", "cleared", "needs"),
    [
        ({}, {}, []),
        ({"read": ("/p",)}, {}, [TO_ORIGIN]),
        ({"read": ("/p",)}, {"actions": frozenset({"gone.tool"})}, [TO_ORIGIN]),
        ({"read": ("/p",)}, {"actions": frozenset({ACTION})}, []),
        ({"read": ("/p",)}, {"targets": {"url": ANYTHING}}, []),
        ({"read": ("/p",), "network": ("x.example",)}, {}, [TO_SERVER]),
        ({"read": ("/p",), "network": ("x.example",)}, {"servers": frozenset("s")}, []),
    ],
)
def test_a_servers_own_connections_answer_for_what_it_mounts(server, cleared, needs):
    classes = {"secret": DataClass("dana", **cleared)} if cleared else {}
    mounted = bundle(server=Server(command=("x",), **server), classes=classes)
    held = frozenset({"secret"})
    assert list(uncleared(held, mounted, OWN_CONNECTION, Permit(), CONNECTION)) == needs


def test_a_call_can_reach_all_that_its_server_mounts_or_remembers():
    keeps = bundle(server=Server(read=("/r",), write=("/w",), memory=True))
    assert stores(keeps, "s") == (("/r", "/w", "t:s"), ("/w", "t:s"))
    for action in (ACTION, OWN_CONNECTION):
        assert within_reach(keeps, action, CONNECTION) == ("/r", "/w", "t:s")


def test_the_kernels_own_servers_are_no_destination():
    for protocol, streams in (("kernel", False), ("egress", True)):
        server = Server(protocol=protocol)
        assert (server.outside, server.streams) == (False, streams)
    assert structs.replace(server, protocol="model").outside
