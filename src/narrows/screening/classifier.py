"""The injection score: a text classifier in ONNX, from a folder that the bundle pins."""

import json
from functools import lru_cache, partial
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
        self._tokenizer = Tokenizer.from_str(read["tokenizer.json"].decode()).compile()
        self._session = onnxruntime.InferenceSession(
            read["model.onnx"], providers=["CPUExecutionProvider"]
        )

    def score(self, text: str) -> int:
        """The highest of any window, so that nothing hides behind a long preamble."""
        encode = partial(self._tokenizer.encode, padding=None, truncation=None)
        marks, ids = encode("").ids, encode(text, add_special_tokens=False).ids
        size = _TOKENS - len(marks)
        starts = range(0, max(1, len(ids) - _OVERLAP), size - _OVERLAP) if ids else ()
        windows = (marks[:-1] + ids[n : n + size] + marks[-1:] for n in starts)
        return max(map(self._judge, windows), default=0)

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
