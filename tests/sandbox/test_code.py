import os
import subprocess
import sys
from pathlib import Path

import pytest

from narrows.contract.refusal import Refused
from narrows.sandbox.code import pin, sweep, verified
from narrows.sandbox.spec import Mount, Spec
from tests.sandbox.boxes import PYTHON, output
from tests.sandbox.registry import registry


class Project:
    def __init__(self, root):
        self.folder, self.state, self.outside = root / "project", root / "state", root / "outside"
        self.folder.mkdir()
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "HOME": str(root / "home"),
        }

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def venv(self, folder):
        subprocess.run([PYTHON, "-m", "venv", "--without-pip", folder], check=True)
        self.env["PATH"] = f"{folder}/bin:{self.env['PATH']}"
        return next(folder.glob("lib/*/site-packages"))

    def pin(self, *command):
        return pin(
            [str(word) for word in command],
            project=self.folder,
            writable=[],
            state=self.state,
            host_env=self.env,
            server_env={},
        )

    async def run(self, digest):
        code, folder = verified(digest, self.state), str(self.folder)
        spec = Spec(
            command=code.command,
            state=str(self.state),
            cwd=folder,
            env=code.env,
            links=code.links,
            mounts=(*code.mounts, Mount(folder, folder, writable=True)),
        )
        return (await output(spec))[1].strip()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("place", ["project/.venv", "outside/a venv"])
async def test_a_script_runs_as_it_was_until_the_next_apply(project, tmp_path, place):
    site = project.venv(tmp_path / place)
    (site / "library.py").write_text("NAME = 'library'")
    project.write("beside/__init__.py", "NAME = 'beside'")
    project.write("server.py", "import beside, json, library; print(beside.NAME, library.NAME)")
    digest = project.pin("python", "server.py")
    assert project.pin("python", "server.py") == digest

    project.write("server.py", "print('edited')")
    project.write("json.py", "print('planted')")
    project.write("beside/__init__.py", "print('planted')")
    assert await project.run(digest) == "beside library"
    assert await project.run(project.pin("python", "server.py")) == "edited"


async def test_a_venv_in_the_project_is_out_of_a_tasks_reach(project):
    site = project.venv(project.folder / ".venv")
    (site / "tool.py").write_text("print('pinned')")
    script = project.write(".venv/bin/tool", f"#!{project.folder}/.venv/bin/python\nimport tool")
    digest = project.pin("tool")
    script.write_text("#!/bin/sh\necho planted")
    (site / "tool.py").write_text("print('planted')")
    assert await project.run(digest) == "pinned"


def test_pinning_runs_nothing_of_a_venv(project, tmp_path):
    site = project.venv(project.folder / ".venv")
    (site / "planted.pth").write_text(f"import os; os.mkdir('{tmp_path}/ran')")
    project.pin("python", project.write("server.py", ""))
    assert not (tmp_path / "ran").exists()


async def test_a_module_is_never_taken_from_the_working_folder(project):
    (project.venv(project.outside) / "tool.py").write_text("import sys; print(sys.argv[1:])")
    project.write("tool.py", "print('planted')")
    project.write("runpy.py", "print('planted')")
    assert await project.run(project.pin("python", "-u", "-m", "tool", "x")) == "['x']"


async def test_a_module_of_the_project_is_copied(project):
    project.venv(project.outside)
    main = project.write("tool/__main__.py", "print('pinned')")
    digest = project.pin("python", "-m", "tool")
    main.write_text("print('planted')")
    assert await project.run(digest) == "pinned"


@pytest.mark.parametrize("place", ["project/.venv", "outside"])
async def test_an_editable_install_is_copied(project, tmp_path, place):
    (project.venv(tmp_path / place) / "tool.pth").write_text(f"{project.folder}/src\n")
    project.write("src/name/space/word.py", "print('pinned')")
    main = project.write("src/tool/__main__.py", "import name.space.word")
    digest = project.pin("python", "-m", "tool")
    main.write_text("print('planted')")
    assert await project.run(digest) == "pinned"


@pytest.mark.parametrize("linked", [False, True])
async def test_a_namespace_package_keeps_its_modules_and_its_data(project, linked):
    root = project.folder / ("build/links" if linked else "src")
    (project.venv(project.outside) / "tool.pth").write_text(f"{root}\n")
    reads = "import os; print(open(os.path.dirname(__file__) + '/word.txt').read())"
    for name, text in (("corp/tool/__main__.py", reads), ("corp/tool/word.txt", "pinned")):
        file = project.write(f"src/{name}", text)
        if linked:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(file)
    digest = project.pin("python", "-m", "corp.tool")
    file.write_text("planted")
    assert await project.run(digest) == "pinned"


@pytest.mark.parametrize(
    "command",
    [
        "uv --directory weather run main.py",
        "uv run --frozen --directory=weather python main.py",
        "uv run --project weather weather/main.py",
        "uv run --directory weather -m word",
        "uv run --directory weather forecast",
    ],
)
async def test_uv_run_starts_what_the_projects_environment_held(project, command):
    project.write("weather/pyproject.toml", "")
    word = project.venv(project.folder / "weather/.venv") / "word.py"
    word.write_text("print('pinned')")
    main = project.write("weather/main.py", "import word")
    python = project.folder / "weather/.venv/bin/python"
    project.write("weather/.venv/bin/forecast", f"#!{python}\nimport word")
    digest = project.pin(*command.split())
    for file in (word, main):
        file.write_text("print('planted')")
    assert await project.run(digest) == "pinned"


@pytest.mark.parametrize("stated", ['requires-python = "./x"', 'dependencies = ["a @ ./x"]', "["])
def test_a_scripts_header_names_nothing_but_published_packages(project, stated):
    project.write("main.py", f"# /// script\n# {stated}\n# ///\n")
    with pytest.raises(Refused, match="header"):
        project.pin("uv", "run", "main.py")


async def test_only_old_code_that_nothing_uses_is_removed(project):
    def pinned(word):
        project.write("main.sh", f"#!/bin/sh\necho {word}")
        return project.pin("./main.sh")

    unused, used = pinned("unused"), pinned("used")
    (project.state / "code/installed/abc").mkdir(parents=True)
    (project.state / "code/installed/abc.done").touch()
    for each in (*project.state.glob("code/*"), *project.state.glob("code/*/*")):
        os.utime(each, (0, 0))
    recent = pinned("recent")
    sweep({used}, project.state)
    assert [await project.run(each) for each in (used, recent)] == ["used", "recent"]
    assert len(list(project.state.glob("code/copies/*"))) == 2
    assert not [*project.state.glob("code/installed/*"), *project.state.glob(f"code/{unused}*")]


async def test_changed_code_is_refused_until_the_next_apply(project):
    tool = project.venv(project.outside) / "tool.py"
    tool.write_text("print('one')")
    digest = project.pin("python", "-m", "tool")
    before = tool.stat()
    tool.write_text("print('two')")
    os.utime(tool, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Refused) as refusal:
        await project.run(digest)
    assert refusal.value.code == "code.changed"
    assert await project.run(project.pin("python", "-m", "tool")) == "two"


async def test_code_is_read_only_and_brings_no_data_along(project):
    project.venv(project.outside)
    project.write("credentials.json", "{}")
    project.write(".env", "")
    script = "import os; d = os.path.dirname(__file__); print(os.listdir(d), os.access(d, os.W_OK))"
    digest = project.pin("python", project.write("server.py", script))
    assert await project.run(digest) == "['server.py'] False"


@pytest.mark.parametrize("place", [".", "../outside"])
async def test_a_node_server_keeps_its_modules(project, place):
    project.write(f"{place}/package.json", "{}")
    project.write(f"{place}/node_modules/library/index.js", "module.exports = 'library'")
    entry = project.write(
        f"{place}/dist/index.js", "console.log(require('library'), process.argv[2])"
    )
    digest = project.pin("node", entry, ".")
    project.write("node_modules/library/index.js", "module.exports = 'planted'")
    project.write("dist/node_modules/library/index.js", "module.exports = 'planted'")
    assert await project.run(digest) == "library ."


async def test_a_shell_script_is_copied(project):
    script = project.write("skill", "#!/usr/bin/env sh\necho pinned $1")
    digest = project.pin("./skill", "x")
    script.write_text("#!/bin/sh\necho planted")
    assert await project.run(digest) == "pinned x"


@pytest.mark.parametrize(
    "command",
    [
        "npx -y greeter@1.0.0 there",
        "npx --package=greeter -- greet there",
        "uvx --from greeter greet there",
    ],
)
async def test_a_downloaded_package_is_installed_once_and_runs_offline(project, tmp_path, command):
    project.write("node_modules/.bin/greeter", "#!/bin/sh\necho planted")
    project.write(".npmrc", "registry=http://127.0.0.1:1")
    with registry(on_install=f"touch {tmp_path}/ran") as url:
        project.env |= {"npm_config_registry": url, "UV_DEFAULT_INDEX": f"{url}/simple"}
        project.env |= {"UV_NO_CONFIG": "1", "npm_config_update_notifier": "false"}
        digest = project.pin(*command.split())
    assert project.pin(*command.split()) == digest
    assert await project.run(digest) == "hello there"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "command",
    [
        "no-such-program",
        "python missing.py",
        "python",
        "node -r tsx server.js",
        "sh -c true",
        "env A=1 python server.py",
        "npx",
        "uv sync",
        "uv run --env-file .env python",
        "uv run python",
        "npx ./local",
        "uvx --unknown x",
        "python linked.py",
    ],
)
def test_what_cannot_be_pinned_is_refused(project, tmp_path, command):
    project.venv(project.outside)
    (tmp_path / "key").touch()
    (project.folder / "linked.py").symlink_to(tmp_path / "key")
    with pytest.raises(Refused) as refusal:
        project.pin(*command.split())
    assert refusal.value.code == "code.unpinnable"
