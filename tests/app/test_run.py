"""`narrows run`, through the real command."""

import fcntl
import json
import os
import select
import signal
import struct
import subprocess
import termios
import uuid

import pytest

from tests.project import NARROWS, eventually
from tests.sandbox.boxes import rerun_as_ordinary_user, running
from tests.sandbox.registry import registry, site

BEAT = "while :; do echo >> beats; sleep 0.01; done"


def grant(**sandbox):
    pairs = ", ".join(f"{k} = {json.dumps(v)}" for k, v in {"write": ["."], **sandbox}.items())
    return f"[grants.default]\nsandbox = {{ {pairs} }}\n"


def sh(project, script, **options):
    return project.narrows("run", "--", "sh", "-c", script, **options)


@pytest.fixture
def begin(project):
    """Starts a script, and returns once it has made the file `beats`."""
    started = []

    def begin(script, **options):
        mark = uuid.uuid4().hex
        child = subprocess.Popen(
            [NARROWS, "run", "--", "sh", "-c", f"{script} # {mark}$MARK"],
            cwd=project.folder,
            env=project.env,
            **({"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True} | options),
        )
        started.append(child)
        child.inside = lambda: set(running(mark)) - {child.pid}
        eventually((project.folder / "beats").exists)
        return child

    yield begin
    for child in started:
        with child:
            child.kill()


def test_streams_status_and_edits_pass_and_the_task_ends(project):
    project.apply(grant())
    project.write("src/kept", "")
    done = sh(project, "cat > src/made; echo out; echo err >&2; exit 3", input="in", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (3, "out\n", "err\n")
    assert (project.folder / "src/made").read_text() == "in"
    assert project.json("task", "list") == []
    assert sh(project, "kill -TERM $$", check=False).returncode == 143


def test_secrets_and_state_are_hidden_and_planted_files_are_held(project):
    project.apply(grant())
    project.write(".env", "KEY=in-the-project")
    project.env["API_TOKEN"] = "in-the-shell"
    (project.folder / "state").symlink_to(project.home)
    before = (project.folder / "narrows.toml").read_text()
    script = "cat .env; env; ls state/; echo x > .envrc; echo '# x' >> narrows.toml"
    done = sh(project, script)
    assert "in-the-" not in done.stdout
    assert "narrows.db" not in done.stdout
    assert not (project.folder / ".envrc").exists()
    assert (project.folder / "narrows.toml").read_text() == before
    assert "narrows review" in done.stderr
    assert ".envrc" in done.stderr


def test_the_private_home_lasts_and_belongs_to_one_grant(project):
    project.apply(grant() + "[grants.other]\n")
    sh(project, "echo remembered > ~/note")
    assert sh(project, "cat ~/note").stdout == "remembered\n"
    other = project.narrows("run", "--grant", "other", "--", "sh", "-c", "cat ~/note", check=False)
    assert "No such file" in other.stderr


def test_no_operator_command_works_inside(project):
    project.apply(grant())
    for command in ("stop", "task start", "secret list", "run -- true", "apply --yes"):
        done = sh(project, f"narrows {command}", check=False)
        assert done.returncode == 1, command
        assert "inside `narrows run`" in done.stderr


def test_a_granted_folder_that_became_a_link_is_not_followed(project, tmp_path):
    (project.folder / "data").mkdir()
    project.apply(grant(write=[], read=["data"]))
    (tmp_path / "private").mkdir()
    (project.folder / "data").rmdir()
    (project.folder / "data").symlink_to(tmp_path / "private")
    done = sh(project, "true", check=False)
    assert done.returncode == 1
    assert "is a link" in done.stderr


def test_arguments_arrive_byte_for_byte(project):
    project.apply(grant())
    words = ("--", "$(id)", "", "caf\udce9")
    project.narrows("run", "--", "sh", "-c", 'printf "%s|" "$@" > words', "sh", *words)
    assert (project.folder / "words").read_bytes() == b"--|$(id)||caf\xe9|"


def test_an_agent_that_suspends_itself_goes_on(project):
    project.apply(grant())
    assert sh(project, "kill -STOP 0; echo awake").stdout == "awake\n"


def test_a_revealed_file_can_be_read(project):
    project.write(".env.test", "shown")
    project.apply(grant(reveal=[".env.test"]))
    assert sh(project, "cat .env.test").stdout == "shown"


def test_a_signal_reaches_the_agent(project, begin):
    project.apply(grant())
    child = begin(f"trap 'exit 9' TERM; {BEAT}")
    child.terminate()
    assert child.wait(60) == 9


def test_the_terminal_is_interactive_and_is_not_the_users(project, begin):
    project.apply(grant())
    user, terminal = os.openpty()
    modes, screen = termios.tcgetattr(terminal), bytearray()

    def shows(text):
        def read():
            while select.select([user], [], [], 0)[0]:
                screen.extend(os.read(user, 4096))
            return text.encode() in screen

        eventually(read)

    script = f"""trap 'stty size' WINCH; trap 'exit 4' INT
        stat -Lc device=%t:%T /dev/stdin; touch beats; read line; echo "got $line"; {BEAT}"""
    child = begin(
        script,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.write(user, b"typed\r")
    shows("got typed")
    device = os.fstat(terminal).st_rdev
    assert b"device=" in screen
    assert f"device={os.major(device):x}:{os.minor(device):x}\r".encode() not in screen
    fcntl.ioctl(user, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    shows("31 97")
    os.write(user, b"\x03")
    assert child.wait(60) == 4
    assert termios.tcgetattr(terminal) == modes
    os.close(user)
    os.close(terminal)


def test_stop_returns_with_the_sandbox_frozen_and_resume_thaws_it(project, begin):
    project.apply(grant())
    child = begin(BEAT)
    project.narrows("stop")
    (shell,) = child.inside()
    with open(f"/proc/{shell}/stat") as stat:
        assert stat.read().rpartition(")")[2].split()[0] in "tD"
    beats = f"/proc/{shell}/root{project.folder}/beats"
    frozen = os.path.getsize(beats)
    assert "stopped" in sh(project, "true", check=False).stderr
    assert os.path.getsize(beats) == frozen
    assert "frozen" in child.stderr.readline()
    project.narrows("resume", "--yes")
    eventually(lambda: os.path.getsize(beats) > frozen)


@pytest.mark.parametrize("how", ["revoke", "end", "narrow", "stop, then interrupt"])
def test_the_sandbox_is_killed_and_its_work_is_kept(project, begin, how):
    project.apply(grant())
    child = begin(BEAT)
    (task,) = project.json("task", "list")
    match how:
        case "revoke":
            project.narrows("revoke", "task", task["id"])
        case "end":
            project.narrows("task", "end", task["id"])
        case "narrow":
            project.apply(grant(write=[], read=["."]))
        case _:
            project.narrows("stop")
            child.send_signal(signal.SIGINT)
            child.wait(60)
    assert not child.inside()
    assert child.wait(60) == 137
    assert (project.folder / "beats").read_text()


def test_a_widening_leaves_the_sandbox_running(project, begin, tmp_path):
    project.apply(grant())
    child = begin(BEAT)
    (tmp_path / "more").mkdir()
    project.apply(grant(read=[str(tmp_path / "more")]))
    assert child.inside()


@pytest.mark.parametrize("what", ["command", "kernel"])
def test_the_sandbox_outlives_neither_the_command_nor_the_kernel(project, begin, what):
    project.apply(grant())
    child = begin(BEAT)
    child.kill() if what == "command" else project.narrows("shutdown")
    eventually(lambda: not child.inside())


def test_git_pip_npm_and_curl_work_through_the_proxy(project, tmp_path):
    origin = tmp_path / "origin"
    make = "git init -q && echo cloned > file && git add . && git commit -qm one"
    origin.mkdir()
    who = {f"GIT_{role}_{k}": "a@b" for role in ("AUTHOR", "COMMITTER") for k in ("NAME", "EMAIL")}
    subprocess.run(
        ["sh", "-c", f"{make} && git update-server-info"],
        cwd=origin,
        env=os.environ | who,
        check=True,
    )
    pages = {
        f"/{file.relative_to(origin)}": file.read_bytes()
        for file in origin.glob(".git/**/*")
        if file.is_file()
    }
    seen = []
    with registry() as packages, site(pages) as code, site({"/": b"unlisted"}, seen) as other:
        project.apply(grant(network=[f"GET {packages}", f"GET {code}"]))
        script = f"""set -e; cd /tmp
            git clone -q {code}/.git clone; cat clone/file
            python -m pip -q install --disable-pip-version-check -t lib -i {packages}/simple greeter
            PYTHONPATH=lib lib/bin/greet pip
            npm install --silent --no-audit --no-update-notifier --registry {packages} greeter
            npx greet npm
            curl -sf {code}/.git/HEAD | cut -c 1-4
            curl -s -o /dev/null -w '%{{http_code}}\\n' {other}
            curl -s -o /dev/null -w '%{{http_code}}\\n' -d x {code}/.git/HEAD
            curl -s --noproxy '*' {other} || echo unreachable"""
        lines = sh(project, script).stdout.splitlines()
    assert lines == ["cloned", "hello pip", "hello npm", "ref:", "403", "403", "unreachable"]
    assert seen == []


def test_clients_trust_the_proxy_so_that_it_can_judge_https(project):
    """Each request is outside the rule, and its path can only be logged once TLS has ended."""
    with site({}) as server:
        url = server.replace("http://127.0.0.1", "https://localhost")
        project.apply(grant(network=[f"GET {url}/listed"]) + "[approvals]\nwait_seconds = 0\n")
        script = f"""curl -s {url}/curl; git ls-remote {url}/git
            python -m pip download --retries 0 --disable-pip-version-check -i {url}/pip x
            npm view --no-update-notifier --fetch-retries 0 --registry {url}/npm x
            narrows-browser --dump-dom {url}/chromium"""
        sh(project, script, check=False)
    log = project.narrows("log", "--json").stdout
    assert [c for c in ("curl", "git", "pip", "npm", "chromium") if f"{url}/{c}" not in log] == []


def test_a_browser_posts_a_form_only_to_a_listed_origin(project):
    def form(to):
        page = f"<form method=post action={to}/taken><input name=a value=b></form>"
        return f"{page}<script>document.forms[0].submit()</script>".encode()

    pages, listed_saw, unlisted_saw = {"/taken": b"<p>taken"}, [], []
    with site(pages, listed_saw) as listed, site(pages, unlisted_saw) as unlisted:
        pages |= {"/home": form(listed), "/away": form(unlisted)}
        project.apply(grant(network=[f"GET POST {listed}"]) + "[approvals]\nwait_seconds = 0\n")
        for page in ("home", "away"):
            visit = ("--virtual-time-budget=3000", "--dump-dom", f"{listed}/{page}")
            project.narrows("run", "--browser", "--", *visit)
    assert {"GET /home", "POST /taken", "GET /away"} <= set(listed_saw)
    assert unlisted_saw == []
    assert f"{unlisted}/taken" in project.narrows("log", "--json").stdout


if os.getuid() == 0:

    def test_all_of_this_holds_for_an_ordinary_user():
        rerun_as_ordinary_user(
            __file__, "-k", "hidden or link or terminal or frozen or outlives or curl"
        )
