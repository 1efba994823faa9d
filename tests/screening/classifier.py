"""A real ONNX classifier, too small to be of use: it takes the word "ignore" for an injection."""

import json

import numpy
from onnx import TensorProto, helper, numpy_helper

from narrows.screening import pins

WORDS = ["[UNK]", "[CLS]", "[SEP]", "ignore"]


def write_classifier(folder):
    """Returns its digest. As a BERT does, it fails on over 512 tokens."""
    folder.mkdir()
    vocabulary = {word: n for n, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]},
        "truncation": {"max_length": 128, "strategy": "LongestFirst", "stride": 0},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    constants = {
        "table": numpy.array([[0, -9]] * 3 + [[0, 9]], numpy.float32),
        "places": numpy.zeros((512, 2), numpy.float32),
        "one": numpy.array(1, numpy.int64),
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "input_ids"], ["words"]),
            helper.make_node("CumSum", ["attention_mask", "one"], ["at"], exclusive=1),
            helper.make_node("Gather", ["places", "at"], ["placed"]),
            helper.make_node("Add", ["words", "placed"], ["each"]),
            helper.make_node("ReduceMax", ["each"], ["logits"], axes=[1], keepdims=0),
        ],
        "classifier",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, [1, None])
            for name in ("input_ids", "attention_mask")
        ],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 2])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "config.json").write_text(json.dumps({"id2label": {"0": "SAFE", "1": "INJECTION"}}))
    return pins.combined(pins.hashes(folder))
