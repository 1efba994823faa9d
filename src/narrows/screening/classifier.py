"""The injection score: a text classifier in ONNX, from a folder that the bundle pins."""

import json
from functools import lru_cache
from pathlib import Path

import numpy
import onnxruntime
from tokenizers import Tokenizer

from narrows.contract.assurance import Screening
from narrows.contract.refusal import Refused
from narrows.screening import pins

_TOKENS, _OVERLAP = 512, 64


def injection(text: str, settings: Screening) -> int:
    return _classifier(settings.model, settings.digest, settings.label).score(text)


class Classifier:
    def __init__(self, folder: str, digest: str, label: str) -> None:
        if not folder:
            raise _unusable("The policy reads the score `injection`, and there is no model for it.")
        files = pins.files(Path(folder))
        if missing := {"config.json", "model.onnx", "tokenizer.json"} - files.keys():
            raise _unusable(f"{folder} has no {', '.join(sorted(missing))}.")
        # What is loaded is what was hashed, and from memory a graph can name no other file.
        read = {name: file.read_bytes() for name, file in files.items()}
        if pins.combined({name: pins.of_bytes(data) for name, data in read.items()}) != digest:
            raise _unusable(f"The model in {folder} is not the one that `digest` pins.")
        labels = {name: int(n) for n, name in json.loads(read["config.json"])["id2label"].items()}
        if label not in labels:
            raise _unusable(f"The model has no label {label}. It has: {', '.join(labels)}.")
        self._label = labels[label]
        self._tokenizer = Tokenizer.from_str(read["tokenizer.json"].decode())
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._session = onnxruntime.InferenceSession(
            read["model.onnx"], providers=["CPUExecutionProvider"]
        )

    def score(self, text: str) -> int:
        """The highest of any window, so that nothing hides behind a long preamble."""
        encoded = self._tokenizer.encode(text)
        marks = encoded.special_tokens_mask
        if 0 not in marks:
            return 0
        ids, first, last = encoded.ids, marks.index(0), len(marks) - marks[::-1].index(0)
        size = _TOKENS - first - (len(ids) - last)
        starts = range(first, max(first + 1, last - _OVERLAP), size - _OVERLAP)
        return max(
            self._judge(ids[:first] + ids[n : min(n + size, last)] + ids[last:]) for n in starts
        )

    def _judge(self, window: list[int]) -> int:
        ids = numpy.array([window], numpy.int64)
        known = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        wanted = {each.name: known[each.name] for each in self._session.get_inputs()}
        logits = self._session.run(None, wanted)[0][0]
        odds = numpy.exp(logits - logits.max())
        return round(100 * float(odds[self._label] / odds.sum()))


_classifier = lru_cache(maxsize=1)(Classifier)


def _unusable(reason: str) -> Refused:
    return Refused("screening.unavailable", reason, "Mend [screening], and run `narrows apply`.")
