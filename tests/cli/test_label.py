"""`narrows label`, on what a real sandbox leaves behind."""

CONFIG = """
[grants.default]
sandbox = { write = ["out"], classes = ["finance"] }

[classes.finance]
owner = "dana"

[people]
operator = {}
dana = {}
"""


def test_the_operator_clears_their_own_classes_and_nobody_elses(project):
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
