import subprocess
import tomllib

import tomlkit

from tests.project import NARROWS


def test_check_decides_without_an_effect_or_a_charge(project, bank):
    [allowed] = project.json("check", "pay", '{"to": "v-1", "amount": "5 USD"}')
    asked = project.narrows("check", "bank.save", '{"path": "/etc/x"}', check=False)
    assert (allowed["outcome"], allowed["risk"]) == ("allow", "R2")
    assert (asked.returncode, asked.stdout.split()[0]) == (1, "escalate")
    assert bank.effects() == project.json("task", "list") == []


def test_suggested_lines_allow_the_refused_calls_and_no_more(project, bank):
    client, path = bank.connect(), 'a "b"/*.txt'
    assert client.call("save", path=path) and client.call("wipe")
    suggested = tomllib.loads(project.narrows("log", "--suggest").stdout)
    config = tomllib.loads(bank.config())
    config["grants"]["default"]["allow"] |= suggested["grants"]["default"]["allow"]
    project.apply(tomlkit.dumps(config))
    assert client.call("save", path=path) is client.call("wipe") is None
    assert client.call("save", path='a "b"/other.txt')


def test_explain_tells_why_and_shows_an_agents_text_as_text(project, bank):
    refusal = bank.connect().call("pay", to="v\x1b[2J\u202e-\u0430", amount="5 USD")
    for words in (["explain", refusal["id"]], ["log"]):
        told = project.narrows(*words).stdout
        assert "v⟨U+001B⟩[2J⟨U+202E⟩-⟨U+0430⟩" in told and "does not name the target" in told
        assert "\x1b" not in told and "\u202e" not in told


def test_revoking_what_does_not_exist_is_an_error(project, bank):
    for kind in ("task", "grant", "server", "key", "policy"):
        assert "There is no" in project.narrows("revoke", kind, "typo", check=False).stderr


def test_a_revoked_server_or_key_comes_back_only_by_the_operators_hand(project, bank):
    client = bank.connect()
    project.narrows("revoke", "server", "bank")
    project.narrows("apply", "--yes")
    assert client.call("save", path="out/a")["code"] == "revoked.server"
    project.narrows("revoke", "--lift", "server", "bank")
    project.narrows("revoke", "key", project.json("status")[0]["keys"]["bundle"])
    assert client.call("save", path="out/a")["code"] == "revoked.key"
    project.narrows("shutdown")
    project.narrows("apply", "--yes")
    assert bank.effects() == []
    assert bank.connect().call("save", path="out/a") is None


def test_a_secret_is_stored_sealed_in_a_private_folder(project):
    project.narrows("secret", "set", "key", input="canary-value\n")
    assert project.json("secret", "list") == [{"name": "key"}]
    project.narrows("shutdown")
    assert project.home.stat().st_mode & 0o777 == 0o700
    assert not any(b"canary" in f.read_bytes() for f in project.home.rglob("*") if f.is_file())


def test_commands_that_start_together_share_one_kernel(project):
    starting = [
        subprocess.Popen(
            [NARROWS, "status"], cwd=project.folder, env=project.env, stdout=subprocess.PIPE
        )
        for _ in range(6)
    ]
    assert len({each.communicate()[0] for each in starting}) == 1
    assert {each.returncode for each in starting} == {0}


def test_a_damaged_store_is_named(project):
    project.narrows("status")
    project.narrows("shutdown")
    (project.home / "narrows.db").write_bytes(b"not a database" * 100)
    assert "cannot use its store" in project.narrows("status", check=False).stderr
