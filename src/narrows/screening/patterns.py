"""Secrets and personal data that have a known form. All of it is offline."""

import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.plugins.base import BasePlugin, RegexBasedDetector
from detect_secrets.plugins.ip_public import IPPublicDetector
from detect_secrets.plugins.keyword import KeywordDetector
from phonenumbers import PhoneNumberMatcher
from stdnum import iban, luhn
from stdnum.us import ssn

from narrows.contract.assurance import Screening

CERTAIN, LIKELY = 100, 50

_CARD = re.compile(
    r"(?<![\w.-])(?:[2-6]\d{3}([ -]?)\d{4}\1\d{4}\1\d{4}|3[47]\d\d([ -]?)\d{6}\2\d{5})\b"
)
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b")
_SSN = re.compile(r"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])")
_EMAIL = re.compile(r"\w@[\w-]{1,63}\.[^\W\d]{2}")


def secrets(text: str, settings: Screening) -> int:
    """The detectors are asked directly: a `pragma: allowlist` in the text must not excuse it."""
    for window in _windows(text, 2000):
        if any(any(detector.analyze_string(window)) for detector in _vendors()):
            return CERTAIN
    keywords = KeywordDetector()
    windows = (window for line in text.splitlines() for window in _windows(line, 160))
    return LIKELY if any(any(keywords.analyze_string(each)) for each in windows) else 0


def _windows(text: str, size: int) -> Iterator[str]:
    """Some of the patterns take time with the square or the cube of their input's length."""
    return (text[start : start + size] for start in range(0, len(text), size * 2 // 3))


def personal(text: str, settings: Screening) -> int:
    cards = (re.sub(r"\D", "", found[0]) for found in _CARD.finditer(text))
    # The word after an IBAN can look like its last group.
    ibans = (each for found in _IBAN.findall(text) for each in (found, found.rpartition(" ")[0]))
    if (
        any(map(luhn.is_valid, cards))
        or any(iban.is_valid(each, check_country=False) for each in ibans)
        or any(map(ssn.is_valid, _SSN.findall(text)))
    ):
        return CERTAIN
    phones = PhoneNumberMatcher(text, "US", max_tries=sys.maxsize)
    return LIKELY if _EMAIL.search(text) or phones.has_next() else 0


@cache
def _vendors() -> list[RegexBasedDetector]:
    known: Mapping[str, type[BasePlugin]] = get_mapping_from_secret_type_to_class()
    return [
        detector()
        for detector in known.values()
        if issubclass(detector, RegexBasedDetector) and detector is not IPPublicDetector
    ]
