import json
import pickle
import sys
import zipfile

import numpy
import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from model_signing import hashing, signing
from safetensors.numpy import save

from narrows.cli.main import main

WEIGHTS = save({"w": numpy.ones((2, 2), numpy.float32)})


class Touches:
    """Unpickling it leaves a file."""

    def __reduce__(self):
        return open, ("loaded", "w")


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NARROWS_HOME", str(tmp_path / "unused"))
    (folder := tmp_path / "tiny").mkdir()
    (folder / "model.safetensors").write_bytes(WEIGHTS)
    (folder / "config.json").write_text('{"model_type": "bert"}')
    (folder / "vocab.txt").write_text("cat\nis\nthe\nin\n.\n")
    yield folder
    assert not (tmp_path / "loaded").exists() and not (tmp_path / "unused").exists()


@pytest.fixture
def narrows(capsys):
    def run(*words):
        status = main(["model", *map(str, words)])
        return status, "".join(capsys.readouterr())

    return run


def key_pair(name):
    key = ec.generate_private_key(ec.SECP256R1())
    with open(f"{name}.key", "wb") as private, open(f"{name}.pub", "wb") as public:
        private.write(
            key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        )
        public.write(
            key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
        )


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("pytorch_model.bin", pickle.dumps(Touches()), "is a pickle"),
        ("model.safetensors", pickle.dumps(Touches()), "is a pickle"),
        ("sub/notes.txt", pickle.dumps(Touches(), 0), "is a pickle"),
        ("model.safetensors", WEIGHTS + pickle.dumps(Touches()), "not valid safetensors"),
        ("model.safetensors", WEIGHTS[:-1], "not valid safetensors"),
        ("model.safetensors", b"", "not valid safetensors"),
        ("pytorch_model.bin", WEIGHTS, "name of a format"),
        ("modeling.py", b"print(1)\n", "name of a format"),
        ("model.gguf", WEIGHTS, "is not GGUF"),
        ("config.json", b'{"auto_map": {"AutoModel": "a/b--c.D"}}', "run code"),
        ("model.safetensors.index.json", b'{"weight_map": {"w": "vocab.txt"}}', "not safetensors"),
        ("config.json", b"[" * 100_000, "is not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_could_run_code_is_refused_unloaded(model, narrows, name, content, fault):
    assert narrows("verify", model)[0] == 0
    (model / name).parent.mkdir(exist_ok=True)
    (model / name).write_bytes(content)
    status, said = narrows("verify", model)
    assert status == 1 and name in said and fault in said


def test_an_archive_is_known_by_its_content(model, narrows):
    with zipfile.ZipFile(model / "model.safetensors", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(Touches()))
    assert "zip archive" in narrows("verify", model / "model.safetensors")[1]


def test_a_digest_pins_every_file_and_survives_a_hubs_links(model, narrows):
    digest = narrows("digest", model)[1].strip()
    (model / "model.safetensors").rename(blob := model.parent / "blob")
    (model / "model.safetensors").symlink_to(blob)
    assert narrows("verify", model, "--digest", digest.upper())[0] == 0
    assert narrows("verify", model, "--digest", "")[0] == 1
    (model / "vocab.txt").write_text("dog\n")
    status, said = narrows("verify", model, "--digest", digest)
    assert status == 1 and "not the pinned one" in said


def test_a_signature_holds_only_for_its_signer_and_its_files(model, narrows):
    key_pair("ours"), key_pair("theirs")
    signer = signing.Config().use_elliptic_key_signer(private_key="ours.key")
    signer.sign(model, model / "model.sig")
    assert "NOT CHECKED" in narrows("verify", model)[1]
    for path in (model, "tiny"):
        assert json.loads(narrows("verify", path, "--key", "ours.pub", "--json")[1])["signed"]
    for words in (("--key", "theirs.pub"), ("--key", ""), ("--signature", model / "model.sig")):
        assert narrows("verify", model, *words)[0] == 1
    (model / "extra.txt").write_text("unsigned")
    status, said = narrows("verify", model, "--key", "ours.pub")
    assert status == 1 and "extra.txt" in said

    partly = hashing.Config().set_ignored_paths(paths=["model.safetensors", "model.sig"])
    signer.set_hashing_config(partly).sign(model, model / "model.sig")
    status, said = narrows("verify", model, "--key", "ours.pub")
    assert status == 1 and "model.safetensors" in said


def test_a_missing_library_names_the_extra(model, narrows, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    status, said = narrows("verify", model)
    assert status == 1 and "narrows[model]" in said


FACTS = """
model = { name = "triage", version = "3", path = "tiny", license = "Apache-2.0" }
base = { name = "bert", url = "https://models.example.com/bert" }
adapters = [{ name = "tickets-lora", path = "tiny/model.safetensors" }]
datasets = [{ name = "tickets", path = "tiny/vocab.txt" }]
evaluations = [{ metric = "accuracy", value = 0.91, dataset = "tickets" }]
robustness = [{ method = "adversarial fine-tuning", source = "report 7" }]
"""


def test_the_bill_of_materials_is_valid_cyclonedx(model, narrows):
    (model.parent / "facts.toml").write_text(FACTS)
    bare, full = narrows("bom", model)[1], narrows("bom", "facts.toml")[1]
    for each in (bare, full):
        assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(each) is None
    bom = json.loads(full)
    subject = bom["metadata"]["component"]
    assert {"name": "narrows:digest", "value": narrows("digest", model)[1].strip()} in subject[
        "properties"
    ]
    assert [each["name"] for each in bom["components"]] == ["bert", "tickets-lora", "tickets"]
    assert subject["modelCard"]["quantitativeAnalysis"]["performanceMetrics"][0]["value"] == "0.91"
    assert "adversarial fine-tuning (report 7)" in full and "none stated" in bare
