"""How long `narrows run` takes to start its command on a large repository, with the kernel up.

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
from subprocess import DEVNULL, PIPE

NARROWS = str(Path(sys.executable).with_name("narrows"))
ARMS = {
    "bubblewrap": "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true".split(),  # noqa: SIM905
    "git_status": ["git", "status", "--porcelain"],
    "narrows_run": [NARROWS, "run", "--", "echo"],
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
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

        def timed(command: list[str]) -> tuple[float, float]:
            """Milliseconds to its first output, and to its exit."""
            began = time.perf_counter()
            with subprocess.Popen(
                command, cwd=folder, env=env, stdin=DEVNULL, stdout=PIPE
            ) as child:
                child.stdout.read(1)
                started = time.perf_counter()
                child.stdout.read()
            assert child.returncode == 0, command
            return (started - began) * 1000, (time.perf_counter() - began) * 1000

        repository(folder, options.files)
        try:
            timed([NARROWS, "apply", "--yes"])
            first = {arm: timed(command) for arm, command in ARMS.items()}
            rounds = [
                {arm: timed(command) for arm, command in ARMS.items()}
                for _ in range(options.rounds)
            ]
        finally:
            timed([NARROWS, "shutdown"])

    median = {arm: statistics.median(each[arm][1] for each in rounds) for arm in ARMS}
    start = statistics.median(each["narrows_run"][0] for each in rounds)
    target = 10 * median["bubblewrap"] + median["git_status"]
    figures = {**median, "start": start, "first_start": first["narrows_run"][0], "target": target}
    result = {f"{name}_ms": round(value, 1) for name, value in figures.items()}
    print(json.dumps({"files": options.files, **result, "met": start <= target}))


if __name__ == "__main__":
    main()
