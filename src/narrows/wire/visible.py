"""I4: text from an agent or a server, made safe to show to a person who will act on it."""

import unicodedata

_UNSEEN = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")  # blank, yet "printable"


def visible(text: str, *, exact: bool = False, lines: bool = False) -> str:
    """Spells out what could not be seen, or would act on a terminal, as ⟨U+202E⟩.

    `exact` is for targets: it spells out all that is not ASCII, and so every look-alike.
    `lines` keeps line ends and tabs.
    """
    if text.isascii() and text.isprintable():
        return text
    return "".join(
        letter
        if _plain(letter, exact) or (lines and letter in "\n\t")
        else f"⟨U+{ord(letter):04X}⟩"
        for letter in text
    )


def _plain(letter: str, exact: bool) -> bool:
    if letter.isascii() or exact:
        return letter.isascii() and letter.isprintable()
    selector = "VARIATION SELECTOR" in unicodedata.name(letter, "")
    return letter.isprintable() and not selector and letter not in _UNSEEN
