"""A real PostgreSQL, on a Unix socket in a folder of its own."""

import glob
import itertools
import os
import shutil
import subprocess
import tempfile


class Cluster:
    def __enter__(self):
        initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb"))
        self._programs, self._numbers = os.path.dirname(initdb), itertools.count()
        self._user = "nobody" if os.getuid() == 0 else None  # it will not run as root
        self._folder = tempfile.mkdtemp(prefix="narrows-pg-")
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-D", "data", "-U", "narrows", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *failure):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", f"-h '' -k {self._folder}", "start")

    def crash(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def database(self):
        name = f"test{next(self._numbers)}"
        self._run("createdb", "-h", self._folder, "-U", "narrows", name)
        return f"postgresql://narrows@/{name}?host={self._folder}"

    def _run(self, program, *words):
        command = [os.path.join(self._programs, program), *words]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, capture_output=True)
