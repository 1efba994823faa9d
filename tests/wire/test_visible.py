import pytest

from narrows.wire.visible import visible


@pytest.mark.parametrize(
    ("text", "options", "shown"),
    [
        ("plain", {}, "plain"),
        ("café\x1b\u202e\u2800\ufe0f", {}, "café⟨U+001B⟩⟨U+202E⟩⟨U+2800⟩⟨U+FE0F⟩"),
        ("p\u0430y", {"exact": True}, "p⟨U+0430⟩y"),
        ("a\n\t\r", {"lines": True}, "a\n\t⟨U+000D⟩"),
        ("a\n", {}, "a⟨U+000A⟩"),
    ],
)
def test_nothing_unseen_reaches_a_person(text, options, shown):
    assert visible(text, **options) == shown
