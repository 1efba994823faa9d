"""What a user gets from the wheel, with only the dependencies that it declares."""

import ast
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.developer import configure, installed, settle
from tests.project import BIN, REPOSITORY

SOURCE = REPOSITORY / "src"
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def imported():
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_import_is_of_a_declared_dependency():
    groups = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    declared = {canonicalize_name(Requirement(line).name) for group in groups for line in group}
    providers = packages_distributions()
    for module in set(imported()) - sys.stdlib_module_names - {"narrows"}:
        assert declared & set(map(canonicalize_name, providers[module])), module


def uv(*words):
    subprocess.run([BIN / "uv", "--quiet", *words], cwd=REPOSITORY, check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    uv("build", "--wheel", "--out-dir", folder := tmp_path_factory.mktemp("dist"))
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    uv("venv", "--python", sys.executable, folder := tmp_path_factory.mktemp("environment"))
    uv("pip", "install", "--python", folder, "--constraint", "requirements/base.txt", wheel)
    return folder


@pytest.fixture
def narrows(project, environment):
    """The installed command, for a user with a new home folder."""

    def run(*words, **settings):
        return subprocess.run(
            [environment / "bin/narrows", *words],
            cwd=project.folder,
            env=project.env | settings,
            input="",
            capture_output=True,
            text=True,
        )

    settle(project).env["PATH"] = f"{environment}/bin:{os.environ['PATH']}"
    return run


def test_the_wheel_has_every_file_of_the_package_and_is_typed(wheel):
    files = [file for file in SOURCE.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {str(file.relative_to(SOURCE)) for file in files}
    assert "narrows/py.typed" in packed


def test_the_demo_runs_from_the_wheel(narrows):
    done = narrows("demo")
    assert done.returncode == 0, done.stderr


def test_init_takes_over_a_server_from_the_wheel(narrows, project):
    client = configure(project, memory=installed("memory"))
    done = narrows("init", "--yes")
    assert done.returncode == 0, done.stderr
    assert list(json.loads(client.read_text())["mcpServers"]) == ["narrows"], done.stdout
    assert narrows("check", "memory.read_graph").returncode == 0


def test_what_needs_an_extra_names_it(narrows, project):
    def names(extra, *words, **settings):
        done = narrows(*words, **settings)
        assert f"narrows[{extra}]" in done.stderr + done.stdout, done
        assert "Traceback" not in done.stderr

    project.write("weights/a.safetensors", "\2\0\0\0\0\0\0\0{}")
    names("model", "model", "verify", "weights")
    names("eval", "eval", "agentdojo")
    fleet = {"NARROWS_DATABASE": "postgresql:///none", "NARROWS_SEAL_KEY": "A" * 43 + "="}
    fleet["NARROWS_HOME"] = str(project.home.with_name("control"))
    names("postgres", "serve", "--role", "control", "--peer-listen", "127.0.0.1:0", **fleet)

    rule = "context.scores.secrets > 0"
    project.write("a.cedar", f"forbid (principal, action, resource) when {{ {rule} }};")
    config = 'policies.tenant = { files = "a.cedar", governs = [] }\n'
    config += 'grants.default.allow."narrows.delegate" = {}\ntelemetry.metrics_secret = "scrape"'
    project.write("narrows.toml", config)
    assert narrows("apply", "--yes").returncode == 0
    names("hsm", "key", "rotate", "root", "--uri", "hsm:1")
    names("telemetry", "doctor")
    names("screening", "check", "narrows.delegate", '{"allow": []}')


def test_bash_completes_commands_and_their_options(narrows):
    def offered(*words):
        ask = f"COMP_WORDS=(narrows {' '.join(words)}); COMP_CWORD={len(words)}; _shtab_narrows"
        lines = f'{script}\n{ask}; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash"], input=lines, text=True).split()

    script = narrows("completion", "bash").stdout
    assert offered("rev") == ["review", "revoke"]
    assert offered("key", "rotate", "b") == ["bundle", "broker"]
    assert offered("log", "--su") == ["--suggest"]
