"""The real command, with its keys in SoftHSM."""

import subprocess
import sys

import pytest
from joserfc.jwk import ECKey

CONFIG = "[grants.default]\n"


@pytest.fixture
def token(project, tmp_path):
    """Holds the keys 1 to 3. Their public halves are in the project."""
    (tmp_path / "tokens").mkdir()
    (tmp_path / "softhsm.conf").write_text(f"directories.tokendir = {tmp_path / 'tokens'}\n")
    project.env |= {
        "SOFTHSM2_CONF": str(tmp_path / "softhsm.conf"),
        "PYKCS11LIB": "/usr/lib/softhsm/libsofthsm2.so",
        "NARROWS_HSM_PIN": "4321",
    }

    def softhsm(words):
        command = ["softhsm2-util", *words.split(), "--pin", "4321"]
        subprocess.run(command, env=project.env, cwd=tmp_path, check=True, capture_output=True)

    softhsm("--init-token --free --label kernel --so-pin 8765")
    for n in (1, 2, 3):
        key = ECKey.generate_key("P-256")
        (tmp_path / "key.pem").write_bytes(key.as_pem(private=True))
        softhsm(f"--import key.pem --token kernel --label key{n} --id 0{n}")
        project.write(f"{n}.pem", key.as_pem(private=False).decode())
    (tmp_path / "key.pem").unlink()


def test_keys_in_an_hsm_sign_bundles_and_vouch_for_exports(project, token, tmp_path):
    [root] = project.json("key", "rotate", "root", "--uri", "hsm:1?label=kernel")
    [key] = project.json("key", "rotate", "bundle", "--uri", "hsm:2", "--public", "2.pem")
    project.apply(CONFIG)
    project.narrows("shutdown")
    assert project.json("status")[0]["keys"]["bundle"] == key["id"]
    project.write("log.jsonl", project.narrows("log", "export").stdout)
    project.narrows("log", "verify", "log.jsonl", "--root", root["id"])

    def fails(*words):
        done = project.narrows(*words, check=False)
        assert done.returncode == 1
        return done.stderr

    assert "cannot sign" in fails("key", "rotate", "log", "--uri", "hsm:3", "--public", "1.pem")
    assert "could not find" in fails("key", "rotate", "log", "--uri", "hsm:9")
    assert "no P-256" in fails("key", "rotate", "log", "--uri=hsm:3", "--public=narrows.toml")
    assert "in use" in fails("key", "rotate", "log", "--uri", "hsm:2")
    assert "no HSM or KMS" in fails("key", "rotate", "log", "--uri", "file2:key.pem")

    # Neither a rotation nor a revocation moves the line out of the HSM unasked.
    assert "--uri" in fails("key", "rotate", "bundle")
    project.narrows("revoke", "key", key["id"])
    assert "narrows key rotate bundle --uri" in fails("apply", "--yes")
    project.narrows("key", "rotate", "bundle", "--uri", "hsm:3")
    project.apply(CONFIG)

    project.narrows("shutdown")
    (tmp_path / "tokens").rename(tmp_path / "unplugged")
    project.write("narrows.toml", CONFIG + "[grants.other]\n")
    assert "cannot sign" in fails("apply", "--yes")


def test_the_absence_of_the_extra_names_it():
    code = "import sys; sys.modules['securesystemslib'] = None; import narrows.store.hsm"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Install narrows[hsm]" in done.stderr
