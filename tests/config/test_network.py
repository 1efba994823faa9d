import msgspec
import pytest

from narrows.config import builtin, model, network
from narrows.contract.bundle import Bundle
from narrows.contract.constraint import admits
from narrows.contract.grant import Grant
from narrows.contract.kinds import Place, read
from narrows.contract.refusal import Refused

ALLOWS = {
    "GET packages.example.com": (
        ["GET https://packages.example.com", "HEAD https://PACKAGES.example.com.:443/a/.b?c"],
        [
            "POST https://packages.example.com/",
            "UPGRADE https://packages.example.com/",
            "GET http://packages.example.com/",
            "GET https://packages.example.com:8443/",
            "GET https://packages.example.com.evil.test/",
        ],
    ),
    " post, put  API.example.com/v1/** ": (
        ["PUT https://api.example.com/v1/a/b?c=d"],
        ["POST https://api.example.com/v1/../admin", "POST https://api.example.com/v12"],
    ),
    "POST *.example.com/**/git-upload-pack": (
        ["POST https://a.b.example.com/x/y.git/git-upload-pack"],
        [
            "POST https://a.example.com/x/git-receive-pack?/git-upload-pack",
            "POST https://evilexample.com/git-upload-pack",
        ],
    ),
    "imap.example.com:993": (
        ["CONNECT https://imap.example.com:993/"],
        ["CONNECT https://imap.example.com/"],
    ),
    "example.com": (["DELETE https://example.com/a"], ["CONNECT https://example.com/"]),
    "GET http://bücher.example": (["GET http://xn--bcher-kva.example/"], []),
    "GET [0:0::1]:80": (["GET http://[::1]/"], ["GET https://[::1]/"]),
}


def allows(rule, request):
    (method, url), targets = request.split(), network.check(rule)
    return admits(targets["method"], read("id", method, Place())) and admits(
        targets["url"], read("url", url, Place())
    )


@pytest.mark.parametrize("rule", ALLOWS)
def test_a_rule_allows_what_it_says_and_no_more(rule):
    inside, outside = ALLOWS[rule]
    assert [request for request in inside + outside if allows(rule, request)] == inside


@pytest.mark.parametrize(
    "rule",
    [
        *("", "FETCH a.test", "GET", "a.test b.test", "ftp://a.test", "me@a.test", "a.test:99999"),
        *("a*.test", "a.test/x?y=1", "a.test/**/a/**", "a.test:*", "CONNECT a.test", "a.test/\0"),
    ],
)
def test_a_rule_that_cannot_be_read_says_how_to_write_one(rule):
    with pytest.raises(ValueError, match="Write it as"):
        network.check(rule)


def completed(net=None, provider=None):
    table = provider and msgspec.convert({"url": "https://llm.test"} | provider, model.Table)
    servers, tools = builtin.parts(table)
    grants = {"default": Grant()}
    bundle = Bundle(tenant="t", servers=servers, tools=tools, grants=grants)
    return builtin.complete(bundle, msgspec.convert(net or {}, network.Table), table)


def credential(**changes):
    stated = {"url": "a.test:8443", "headers": {"X-Key": "k"}, "grants": ["default"]}
    return {"net": {"credentials": [stated | changes]}}


@pytest.mark.parametrize(
    ("config", "told"),
    [
        ({"net": {"private": ["intranet"]}}, "ranges like"),
        (credential(url="*.a.test"), "one host"),
        (credential(grants=[]), "for nobody"),
        (credential(grants=["typo"]), "typo"),
        (credential(headers={"Host": "b.test"}), "headers"),
        ({"provider": {"url": "llm.test"}}, "model.url"),
        ({"provider": {"prices": {"m": {"input": "$3", "output": "1 USD"}}}}, "2.50 USD"),
        ({"provider": {"prices": {"m": {"input": "1 EUR", "output": "1 USD"}}}}, "currency"),
    ],
)
def test_a_mistake_is_named(config, told):
    with pytest.raises(Refused, match=told):
        completed(**config)


def test_a_credential_goes_in_the_clear_only_if_its_url_says_http():
    plain = read("url", "http://a.test:8443/", Place())
    assert not admits(completed(**credential()).network.credentials[0].url, plain)
    spelled = completed(**credential(url="http://a.test:8443"))
    assert admits(spelled.network.credentials[0].url, plain)
