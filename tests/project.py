"""Drives the installed command, as a user does."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
NARROWS = str(BIN / "narrows")
NODE_MODULES = REPOSITORY / ".tools/node/node_modules"


class Project:
    def __init__(self, base):
        self.folder, self.home = base / "project", base / "home"
        self.folder.mkdir(exist_ok=True)
        self.env = os.environ | {
            "NARROWS_HOME": str(self.home),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "NO_COLOR": "1",
        }

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def apply(self, config):
        self.write("narrows.toml", config)
        return self.narrows("apply", "--yes")

    def narrows(self, *words, check=True, input="", timeout=150):
        done = subprocess.run(
            [NARROWS, *words],
            cwd=self.folder,
            env=self.env,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or done.returncode == 0, f"{words}: {done.stdout}{done.stderr}"
        return done

    def json(self, *words, **options):
        lines = self.narrows(*words, "--json", **options).stdout.splitlines()
        return [json.loads(line) for line in lines]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return found
