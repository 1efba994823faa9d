import os

from tests.app.test_run import BEAT, begin, grant  # noqa: F401
from tests.project import eventually

PROBE = (
    "python3 -c \"import urllib.request as u; u.urlopen('http://unlisted.invalid/')\" 2>/dev/null"
)


def test_a_sandbox_that_trips_its_wire_is_frozen_until_its_task_is_renewed(project, begin):  # noqa: F811
    project.apply(f"{grant()}tripwire = 1\n")
    child = begin(f"({BEAT}) & until [ -e go ]; do sleep 0.01; done; {PROBE}; wait")
    project.write("go", "")
    assert "frozen" in child.stderr.readline()
    (task,) = project.json("task", "list")
    beats = f"/proc/{min(child.inside())}/root{project.folder}/beats"
    frozen = os.path.getsize(beats)
    assert "tripwire" in project.narrows("log", "--json").stdout
    assert os.path.getsize(beats) == frozen
    project.narrows("task", "renew", task["id"])
    eventually(lambda: os.path.getsize(beats) > frozen)
