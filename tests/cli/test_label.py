"""`narrows label`, on what a real sandbox leaves behind."""

from tests.cli.test_approvals import PASSPHRASE, at_terminal

CONFIG = """
[grants.default]
sandbox = { write = ["out"], classes = ["finance"] }

[classes.finance]
owner = "dana"

[people]
operator = {}
dana = {}
"""


def test_the_operator_clears_their_own_classes_and_another_owner_signs(project):
    project.write("out/report.txt", "figures")
    project.apply(CONFIG)
    project.narrows("run", "--", "true")

    def on_out():
        labels = project.json("label", "list")
        return {x["class"]: x["owner"] for x in labels if x["store"] == f"{project.folder}/out"}

    assert on_out() == {"finance": "dana", "project": "operator"}
    for words, cause in [
        (["finance", "--yes"], "Only dana may clear"),
        (["project"], "no terminal to ask"),
        (["health", "--yes"], "no label health"),
    ]:
        assert cause in project.narrows("label", "clear", "out", *words, check=False).stderr
    project.narrows("label", "clear", "out/", "project", "--yes")
    assert on_out() == {"finance": "dana"}

    at_terminal(project, "enrol", "dana", typing=[PASSPHRASE] * 2)
    clearing = ("label", "clear", "out", "finance")
    assert "not the passphrase" in at_terminal(project, *clearing, typing=["a guess"])
    assert on_out() == {"finance": "dana"}
    at_terminal(project, *clearing, typing=[PASSPHRASE])
    assert on_out() == {}
