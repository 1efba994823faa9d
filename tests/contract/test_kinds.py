import os

import pytest

from narrows.contract.kinds import Place, read

PROJECT = Place("/p", "/home/u")


@pytest.mark.parametrize(
    ("kind", "raw", "normal"),
    [
        ("path", "a/../b c/./ü", "/p/b c/ü"),
        ("path", "../../../etc", "/etc"),
        ("path", "//etc/", "/etc"),
        ("path", "~/x", "/home/u/x"),
        ("path", "", "/p"),
        ("url", "HTTPS://Docs.Example.com:443/a/%2e%2e/b#data", "https://docs.example.com/b"),
        ("url", "http://0x7f.1/", "http://127.0.0.1/"),
        ("url", "https://a.example\\@b.example/", "https://a.example/@b.example/"),
        ("url", "https://\u0430pple.example/", "https://xn--pple-43d.example/"),
        ("uri", "file:///p/a%20b/../c", "file:///p/c"),
        ("email", "Dana <Dana@EXAMPLE.com>", "Dana@example.com"),
        ("email", '"boss@example.com" <x@evil.example>', "x@evil.example"),
        ("email", "Doe, Zo\u00eb J. <zoe@example.com>", "zoe@example.com"),
        ("account", "de89 3704-0044", "DE8937040044"),
        ("money", "48200.00 usd", "48200 USD"),
        ("money", "$1,250.00 USD", "1250 USD"),
        ("money", "CAD $1,250,000", "1250000 CAD"),
        ("money", "€12.5", "12.50 EUR"),
        ("money", "0.5 USD", "0.50 USD"),
        ("money", "1.005 KWD", "1.005 KWD"),
    ],
)
def test_each_spelling_has_one_normal_form(kind, raw, normal):
    value = read(kind, raw, PROJECT)
    assert value.text == normal
    assert read(kind, value.text, PROJECT) == value


@pytest.mark.parametrize(
    ("kind", "raw"),
    [
        ("path", "a\0b"),
        ("path", ["a"]),
        ("path", "a" * 20_000),
        ("url", "https://docs.example.com@evil.example/"),
        ("url", "https://docs.example.com/a/..%2fadmin"),
        ("url", "https://docs.example.com/a/..;/admin"),
        ("url", "https://docs.example.com/%252e%252e/admin"),
        ("url", "https://docs.exa\nmple.com/"),
        ("url", "file:///etc/passwd"),
        ("url", "docs.example.com"),
        ("uri", "file://host/etc"),
        ("email", "a@example.com, b@evil.example"),
        ("email", "a@example.com\nBcc: b@evil.example"),
        ("email", "a@example.com, B <b@evil.example>"),
        ("email", "b%evil.example@example.com"),
        ("email", '"b@evil.example"@example.com'),
        ("account", "DE\u041e9"),
        ("money", "-5 USD"),
        ("money", "1,000 USD"),
        ("money", "1.250 EUR"),
        ("money", "1.250,00 EUR"),
        ("money", "12,50 EUR"),
        ("money", "1,25,0.00 USD"),
        ("money", "$1,250.00"),
        ("money", "$5 EUR"),
        ("money", "USD 5 EUR"),
        ("money", "5"),
        ("money", "1e3 USD"),
        ("money", "0.001 USD"),
        ("money", "5.5 JPY"),
        ("money", "\u0665 USD"),
        ("money", "5 ABC"),
        ("money", 5),
    ],
    ids=lambda each: "".join(filter(str.isalnum, ascii(each)))[:50],
)
def test_a_disguised_or_ambiguous_target_is_refused(kind, raw):
    with pytest.raises(ValueError):
        read(kind, raw, PROJECT)


@pytest.mark.parametrize("raw", ["../x", "a/../../x", "~/x", "a\\..\\..\\x"])
def test_a_remote_path_cannot_leave_the_servers_folder(raw):
    with pytest.raises(ValueError, match="leaves"):
        read("path", raw, Place())


def test_a_path_is_judged_where_its_links_lead(tmp_path):
    (tmp_path / "link").symlink_to("/etc")
    place = Place(str(tmp_path), "", os.path.realpath)
    assert read("path", "link/new", place).text == "/etc/new"
    assert read("uri", f"file://{tmp_path}/link/new", place).text == "file:///etc/new"
