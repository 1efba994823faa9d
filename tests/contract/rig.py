"""One tool on one server, and a call to it, with nothing but the contract."""

import pytest

from narrows.contract.constraint import Option
from narrows.contract.decide import Facts, decide
from narrows.contract.grant import Grant, Permit
from narrows.contract.kinds import Place
from narrows.contract.lease import Health
from narrows.contract.manifest import Server, Tool
from narrows.contract.pattern import Pattern
from narrows.contract.prepare import prepare
from narrows.contract.refusal import Refused
from narrows.contract.task import Authority, Task
from narrows.contract.trusted import TrustedBundle

ACTION = "s.do"
TASK = Task(id="k", tenant="t", agent="ap", principal="dana", grants=("g",))


def tool(risk="R0", **more):
    return Tool(server="s", name="do", risk=risk, **more)


def bundle(the_tool=None, server=None, **more):
    tools = {ACTION: the_tool or tool()}
    return TrustedBundle(
        tenant="t", not_after=100, servers={"s": server or Server()}, tools=tools, **more
    )


def exactly(*texts):
    return tuple(Option(Pattern("id", (text,))) for text in texts)


def granting(*permits, **more):
    return Grant(permits={ACTION: permits or (Permit(),)}, **more)


def decided(the_bundle, grant, arguments, task=TASK, classes=(), **more):
    call = prepare(the_bundle.tools[ACTION], arguments, Place("/p"))
    facts = Facts(
        task=task,
        authority=Authority(bundle=0, grant=grant, could_hold=frozenset(classes)),
        call=call,
        health=Health.HEALTHY,
        classes=frozenset(classes),
        **more,
    )
    return decide(the_bundle.request(task, ACTION, call.arguments, "r", {}), the_bundle, facts, 1)


def code(attempt, *arguments, **named):
    with pytest.raises(Refused) as caught:
        attempt(*arguments, **named)
    assert caught.value.reason.endswith(".") and isinstance(caught.value.remedy, str)
    return caught.value.code
