"""How long `narrows run -- true` takes on a large repository, with the kernel up.

The target is ten bare bubblewrap starts plus one `git status`. The three are run in turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NARROWS = str(Path(sys.executable).with_name("narrows"))
ARMS = {
    "bubblewrap": "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true".split(),  # noqa: SIM905
    "git_status": ["git", "status", "--porcelain"],
    "narrows_run": [NARROWS, "run", "--", "true"],
}
FILES_IN_A_FOLDER = 25


def repository(folder: Path, files: int) -> None:
    for number in range(files):
        group = number // FILES_IN_A_FOLDER
        file = folder / f"part{group // 40}/module{group}/file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n")
    (folder / "narrows.toml").write_text('[grants.default]\nsandbox = { write = ["."] }\n')
    git = ["git", "-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0"]
    for words in (["init"], ["add", "."], ["commit", "-m", "one"], ["gc"]):
        subprocess.run([*git, *words], cwd=folder, check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, env = Path(scratch, "project"), os.environ | {"NARROWS_HOME": f"{scratch}/home"}

        def milliseconds(command: list[str]) -> float:
            began = time.perf_counter()
            subprocess.run(
                command,
                cwd=folder,
                env=env,
                check=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
            return (time.perf_counter() - began) * 1000

        repository(folder, options.files)
        try:
            milliseconds([NARROWS, "apply", "--yes"])
            first = {arm: milliseconds(command) for arm, command in ARMS.items()}
            rounds = [
                {arm: milliseconds(command) for arm, command in ARMS.items()}
                for _ in range(options.rounds)
            ]
        finally:
            milliseconds([NARROWS, "shutdown"])

    median = {arm: statistics.median(each[arm] for each in rounds) for arm in ARMS}
    target = 10 * median["bubblewrap"] + median["git_status"]
    figures = {**median, "first_narrows_run": first["narrows_run"], "target": target}
    result = {f"{name}_ms": round(value, 1) for name, value in figures.items()}
    print(json.dumps({"files": options.files, **result, "met": median["narrows_run"] <= target}))


if __name__ == "__main__":
    main()
