"""Secrets and personal data that have a known form. All of it is offline."""

import re
import sys
from functools import cache

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.plugins.base import RegexBasedDetector
from detect_secrets.plugins.ip_public import IPPublicDetector
from detect_secrets.plugins.keyword import KeywordDetector
from phonenumbers import PhoneNumberMatcher
from stdnum import iban, luhn
from stdnum.us import ssn

from narrows.contract.assurance import Screening

CERTAIN, LIKELY = 100, 50

_WINDOW, _OVERLAP = 2000, 500  # some of the patterns are quadratic in the length of a line
_CARD = re.compile(
    r"(?<![\w.-])(?:[2-6]\d{3}([ -]?)\d{4}\1\d{4}\1\d{4}|3[47]\d\d([ -]?)\d{6}\2\d{5})\b"
)
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b")
_SSN = re.compile(r"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])")
_EMAIL = re.compile(r"\w@[\w-]{1,63}\.[^\W\d]{2}")


def secrets(text: str, settings: Screening) -> int:
    """The detectors are asked directly: a `pragma: allowlist` in the text must not excuse it."""
    keywords, score = KeywordDetector(), 0
    for start in range(0, len(text), _WINDOW - _OVERLAP):
        window = text[start : start + _WINDOW]
        if any(any(detector.analyze_string(window)) for detector in _vendors()):
            return CERTAIN
        if not score and any(any(keywords.analyze_string(line)) for line in window.splitlines()):
            score = LIKELY
    return score


def personal(text: str, settings: Screening) -> int:
    cards = (re.sub(r"\D", "", found[0]) for found in _CARD.finditer(text))
    # The word after an IBAN can look like its last group.
    ibans = (each for found in _IBAN.findall(text) for each in (found, found.rpartition(" ")[0]))
    if (
        any(map(luhn.is_valid, cards))
        or any(map(iban.is_valid, ibans))
        or any(map(ssn.is_valid, _SSN.findall(text)))
    ):
        return CERTAIN
    phones = PhoneNumberMatcher(text, "US", max_tries=sys.maxsize)
    return LIKELY if _EMAIL.search(text) or phones.has_next() else 0


@cache
def _vendors() -> list[RegexBasedDetector]:
    return [
        detector()
        for detector in get_mapping_from_secret_type_to_class().values()
        if issubclass(detector, RegexBasedDetector) and detector is not IPPublicDetector
    ]
