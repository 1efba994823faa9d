import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.config.patterns import read_pattern, write_pattern
from narrows.contract.constraint import admits, touches
from narrows.contract.kinds import Place, read

HERE = Place("/work/a*b", "/home/me")

# A kind, a pattern, what it admits, and what it does not.
CASES = [
    ("path", "./**", [".", "src/x.py", "/work/a*b/x"], ["..", "/work/axb/x", ".env", "s/.git/c"]),
    ("path", "src/**/*.py", ["src/x.py", "src/a/b/x.py"], ["x.py", "src/x.pyc", "src/../x.py"]),
    ("path", "./a/../b/*", ["b/x"], ["a/x", "b", "b/x/y"]),
    ("path", "~/notes/**", ["/home/me/notes/x", "~/notes"], ["/home/me/x", "notes/x"]),
    ("path", "./.github/**", [".github/ci.yml"], [".git/config"]),
    (
        "url",
        "HTTPS://Docs.Example.com:443/**",
        ["https://docs.example.com", "https://docs.example.com./a/b?q=1"],
        ["http://docs.example.com/", "https://docs.example.com:8/", "https://docs.example.com.x/"],
    ),
    ("url", "https://x.example/a/*", ["https://x.example/a/b"], ["https://x.example/a/b?data=1"]),
    ("url", "https://x.example/a?**", ["https://x.example/a?b"], ["https://x.example/a/b"]),
    ("url", "https://x.example/?q=*", ["https://x.example/?q=1"], ["https://x.example/?r=1"]),
    (
        "url",
        "https://*.example.com/**",
        ["https://a.example.com/", "https://a.b.example.com/"],
        ["https://example.com/", "https://badexample.com/", "https://x.test/.example.com"],
    ),
    ("url", "http://127.0.0.1:*/**", ["http://127.0.0.1:81/", "http://0x7f.1/"], ["http://[::1]/"]),
    ("url", "https://bücher.example/%2A", ["https://xn--bcher-kva.example/*"], []),
    ("url", "https://x.example/%2A", [], ["https://x.example/a"]),
    ("url", "https://**", ["https://x.example:8/a?b"], ["http://x.example/"]),
    ("uri", "file:///srv/**", ["file:///srv/a%20b"], ["file:///etc/x", "note://srv/x"]),
    ("uri", "file:./**", ["file:///work/a*b/x"], ["file:///etc/x"]),
    ("uri", "note://team/**", ["note://team/1"], ["note://other/1"]),
    (
        "email",
        "*@Example.com",
        ["Al <AL@example.COM>"],
        ["al@example.com.x.org", "a@b.example.com"],
    ),
    ("email", "*@*.example.com", ["a@b.example.com"], ["a@example.com"]),
    ("email", "ap@*", ["ap@example.org"], ["al@example.org"]),
    ("account", "de89 *", ["DE89-3704"], ["FR89 3704"]),
    ("id", "feature/*", ["feature/a/b"], ["main", "Feature/a"]),
]


@pytest.mark.parametrize(("kind", "text", "inside", "outside"), CASES)
def test_a_pattern_admits_what_it_says_however_that_is_spelled(kind, text, inside, outside):
    constraint = (read_pattern(kind, text, HERE),)
    assert [v for v in inside + outside if admits(constraint, read(kind, v, HERE))] == inside


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("path", "./**/a/**"),
        ("path", "./*a*"),
        ("path", "./a**"),
        ("path", "./*/../b"),
        ("url", "example.com/**"),
        ("url", "https://*example.com/**"),
        ("url", "https://example.*/**"),
        ("url", "https://example.com**"),
        ("url", "https://**.example.com/"),
        ("url", "https://example.com/#*"),
        ("url", "https://*@example.com/"),
        ("url", "ftp://**"),
        ("uri", "no*://x/"),
        ("email", "*@*example.com"),
        ("email", "example.com"),
        ("id", "**"),
    ],
)
def test_a_pattern_that_could_mean_more_than_it_seems_to_is_refused(kind, text):
    with pytest.raises(ValueError):
        read_pattern(kind, text, HERE)


def test_a_rule_that_holds_back_can_name_all_beneath_a_folder_at_any_depth():
    constraint = (read_pattern("path", "./**/.git/**", HERE, holds_back=True),)
    paths = [".git", "a/.b/.git/hooks/x", "a/git/x"]
    assert [touches(constraint, read("path", p, HERE)) for p in paths] == [True, True, False]


def test_a_pattern_follows_links_as_values_do(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    place = Place(str(tmp_path), "", os.path.realpath)
    assert admits((read_pattern("path", "link/**", place),), read("path", "real/x", place))


def test_a_relative_pattern_admits_no_absolute_path_of_a_remote_server():
    constraint = (read_pattern("path", "./**", Place()),)
    assert admits(constraint, read("path", "a/b", Place()))
    assert not admits(constraint, read("path", "/etc/passwd", Place()))


@given(
    st.sampled_from([("path", "/"), ("url", "https://*.example.com:*/"), ("url", "http://a.b/")]),
    st.lists(st.sampled_from(["a", "*", "*.py", ".x*"]), max_size=3),
    st.sampled_from([[], ["**"], ["**", "z"]]),
)
def test_what_is_shown_of_a_pattern_reads_back_as_that_pattern(start, head, tail):
    kind, text = start[0], start[1] + "/".join(head + tail)
    pattern = read_pattern(kind, text, HERE).pattern
    assert read_pattern(kind, write_pattern(pattern), HERE).pattern == pattern
