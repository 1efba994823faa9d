"""A real repository, its view and real bubblewrap, as root and as an ordinary user."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

NOBODY = 65534
LIBRARIES = os.pathsep.join(p for p in sys.path if "site-packages" in p or p.endswith("src"))
SYSTEM = (
    "--ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64"
)


class Project:
    def __init__(self, top, user):
        self.top, self.folder, self.state = top, top / "project", top / "state"
        self.marker = top / "ran"
        self.plant = f"touch {self.marker}"
        self.owner = None
        self._as_user = {}
        self._python = sys.executable
        self.folder.mkdir()
        if user is not None:
            for path in (top, self.folder):
                os.chown(path, user, user)
            self._as_user = {"user": user, "group": user, "extra_groups": []}
            self._python = "/usr/bin/python3"  # Ours may lie in root's home folder.
        self._environment = {"PATH": "/usr/bin:/bin", "HOME": str(top), "GIT_EDITOR": "true"}
        (top / ".gitconfig").write_text("[user]\nname = Dana\nemail = dana@example.com\n")
        self.host(
            "git init -qb main; mkdir src; echo one > a.txt; echo code > src/b.py;"
            "git add -A; git commit -qm first"
        )

    def spawn(self, command, environment=(), **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
        environment = self._environment | dict(environment)
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, **self._as_user, **options
        )

    def _output(self, command, check):
        process = self.spawn(command, stderr=subprocess.PIPE, errors="replace")
        output, errors = process.communicate("", timeout=120)
        assert not (check and process.returncode), errors
        return output.rstrip("\n")

    def host(self, script, check=True):
        return self._output(["sh", "-ec" if check else "-c", script], check)

    def sandbox(self, script, flags="-ec"):
        binds = [word for folder in self.folders for word in ("--bind", folder, folder)]
        return [
            *self.enter,
            *f"bwrap --unshare-all --die-with-parent --cap-drop ALL --dev /dev {SYSTEM}".split(),
            *("--tmpfs", "/tmp", *binds, "--chdir", self.folder, "sh", flags, script),
        ]

    def box(self, script, check=True):
        """Run as the kernel runs a call: settled before and after."""
        self.ask("settle")
        output = self._output(self.sandbox(script, "-ec" if check else "-c"), check)
        self.ask("settle")
        return output

    def unseen(self, script):
        """Run in the sandbox while the owner is stopped."""
        return self._output(self.sandbox(script), True)

    def ask(self, *request):
        if self.owner is None:
            command = [self._python, "-B", Path(__file__).with_name("owner.py"), self.state]
            self.owner = self.spawn(command, {"PYTHONPATH": LIBRARIES})
        print(json.dumps(request, default=str), file=self.owner.stdin, flush=True)
        answer, refusal = json.loads(self.owner.stdout.readline())
        if refusal:
            raise PermissionError(refusal)
        return answer

    def open(self, *others, protected=(), revealed=()):
        self.folders = [self.folder, *others]
        self.enter = self.ask("start", self.folders, protected, revealed)
        return self

    def close(self):
        self.ask("close")

    def crash(self):
        if self.owner:
            self.owner.kill()
            self.owner.communicate()
            self.owner = None

    def held(self):
        return {k.removeprefix(f"{self.folder}/"): v for k, v in self.ask("held").items()}

    def review(self, verb, name):
        in_git = name.startswith(("branch ", "tag ", "stash ", "refs/"))
        return self.ask("act", verb, name if in_git else self.folder / name)

    def narrows(self, *words):
        """The exit status and all that the command printed."""
        main = "import sys; from narrows.cli.main import main; sys.exit(main())"
        environment = {"PYTHONPATH": LIBRARIES, "NARROWS_HOME": str(self.top / "home")}
        command = [self._python, "-BPc", main, *words]
        process = self.spawn(command, environment, stderr=subprocess.STDOUT)
        output, _ = process.communicate("")
        return process.returncode, output

    def until(self, script):
        deadline = time.monotonic() + 60
        while self.host(f"{script} && echo yes", check=False) != "yes":
            assert time.monotonic() < deadline, script
            time.sleep(0.02)


def _project(user):
    top = Path(tempfile.mkdtemp(prefix="narrows-view-")).resolve()
    project = Project(top, user)
    yield project
    project.crash()
    subprocess.run(["chmod", "-R", "u+rwX", top], check=False)
    shutil.rmtree(top)


@pytest.fixture(params=["root", "user"] if os.geteuid() == 0 else ["user"])
def anyone(request):
    yield from _project(NOBODY if request.param == "user" and os.geteuid() == 0 else None)


@pytest.fixture
def project():
    yield from _project(NOBODY if os.geteuid() == 0 else None)
