# ruff: noqa: ASYNC230
import asyncio
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from narrows.contract.refusal import Refused
from narrows.sandbox import gvisor, process
from narrows.sandbox.spec import KERNEL_HOST, Limits, Mount, Spec
from tests.sandbox.boxes import PYTHON, output, rerun_as_ordinary_user, running, until

both_tiers = pytest.mark.parametrize("tier", ["process", "gvisor"])


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def spec(tmp_path, work):
    def make(*command, mounts=(), **more):
        mounts = (Mount(str(work), str(work), writable=True), *mounts)
        return Spec(
            command=command, state=f"{tmp_path}/state", cwd=str(work), mounts=mounts, **more
        )

    return make


@pytest.fixture
async def launch():
    boxes = []

    async def launch(spec, stdin=None):
        with open(os.devnull, "r+b") as null:
            streams = (stdin or null.fileno(), null.fileno(), null.fileno())
            boxes.append(await process.start(spec, streams))
        return boxes[-1]

    yield launch
    for box in boxes:
        await box.kill()


@both_tiers
async def test_a_sandbox_writes_only_where_it_may(spec, work, tmp_path, tier):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a").write_text("readable")
    (tmp_path / "private").write_text("private")
    docs = Mount(f"{tmp_path}/docs", f"{tmp_path}/docs")
    script = "echo 1 > made; cat ../docs/a; echo 2 > ../docs/a; cat ../private; exit 7"
    status, printed = await output(spec("sh", "-c", script, mounts=(docs,), tier=tier))
    assert status == 7
    assert (work / "made").read_text() == "1\n"
    assert (tmp_path / "docs/a").read_text() == "readable"
    assert printed.startswith("readable")
    assert "../private: No such file" in printed


@both_tiers
async def test_home_credentials_and_environment_are_hidden(spec, monkeypatch, tmp_path, tier):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.netrc").touch()
    monkeypatch.setenv("HOME", f"{tmp_path}/home")
    monkeypatch.setenv("HOST_TOKEN", "x")
    script = "cd; echo .*; cd /etc; echo *; env; touch ~/left && echo wrote"
    _, printed = await output(spec("sh", "-c", script, env={"GIVEN": "yes"}, tier=tier))
    assert {"GIVEN=yes", "passwd", "wrote"} <= set(printed.split())
    assert not {".netrc", "shadow", "HOST_TOKEN=x"} & set(printed.split())
    assert not (tmp_path / "home/left").exists()


@both_tiers
async def test_a_secret_shows_on_no_command_line(spec, launch, work, tier):
    secret = uuid.uuid4().hex
    await launch(spec("sh", "-c", "echo $KEY >n; mv n k; sleep 99", env={"KEY": secret}, tier=tier))
    await until((work / "k").exists)
    assert (work / "k").read_text().strip() == secret
    assert running(secret) == []


@pytest.mark.parametrize("folder", [".", "state", "state/keys", "link", "~"])
async def test_no_mount_exposes_the_state_or_the_home_folder(spec, tmp_path, folder):
    (tmp_path / "state/keys").mkdir(parents=True)
    (tmp_path / "link").symlink_to("state")
    mount = Mount(str(tmp_path / os.path.expanduser(folder)), "/mnt")
    with pytest.raises(Refused) as refusal:
        await output(spec("true", mounts=(mount,)))
    assert refusal.value.code == "sandbox.mount"


@both_tiers
async def test_the_kernels_ports_are_the_only_network(spec, launch, work, tier):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        script = f"""if True:
            import socket
            direct = socket.socket().connect_ex({outside.getsockname()})
            socket.create_connection(({KERNEL_HOST!r}, 3128)).sendall(b"%d" % direct)
            import time; time.sleep(99)"""
        box = await launch(spec(PYTHON, "-c", script, ports=(3128,), tier=tier))
        with box.ports[3128] as listener:
            listener.settimeout(60)
            with listener.accept()[0] as connection:
                assert connection.recv(9) == b"111"  # ECONNREFUSED


async def test_a_read_only_mount_or_stream_cannot_be_written_through(spec, launch, work, tmp_path):
    (tmp_path / "docs").mkdir()
    os.mkfifo(tmp_path / "docs/fifo")
    (tmp_path / "input").write_text("kept")
    docs = Mount(f"{tmp_path}/docs", "/docs")
    script = "(true <> /docs/fifo); echo $? > fifo; echo lost > /dev/stdin; cat /dev/stdin > read"
    with open(tmp_path / "input") as stdin:
        await (await launch(spec("sh", "-c", script, mounts=(docs,)), stdin.fileno())).wait()
    assert (work / "fifo").read_text() != "0\n"
    assert (tmp_path / "input").read_text() == (work / "read").read_text() == "kept"


async def test_it_holds_no_privilege_and_cannot_gain_one(spec):
    script = "grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status; unshare -U true; cat /proc/1/environ"  # noqa: E501
    _, printed = await output(spec("sh", "-c", script))
    assert printed.startswith("CapEff:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n")
    assert "unshare failed: Operation not permitted" in printed
    assert "environ: Permission denied" in printed


async def test_it_cannot_type_into_its_terminal(spec, launch, work):
    script = """if True:
        import fcntl, os, termios
        os.open("/dev/tty", os.O_RDWR)
        try: fcntl.ioctl(0, termios.TIOCSTI, b"x")
        except PermissionError: exit(3)"""
    master, terminal = os.openpty()
    with open(master), open(terminal):
        assert await (await launch(spec(PYTHON, "-c", script), terminal)).wait() == 3


@pytest.mark.parametrize(
    ("script", "limits"),
    [
        ("bytearray(300 << 20)", Limits(memory=200 << 20)),
        ("open('big', 'wb').write(bytes(2 << 20))", Limits(file_size=1 << 20)),
        (
            "import subprocess as s; [p.wait() for p in [s.Popen(['sleep', '1']) for _ in range(30)]]",  # noqa: E501
            Limits(processes=10),
        ),
    ],
    ids=["memory", "file size", "processes"],
)
async def test_limits_bind(spec, script, limits):
    assert (await output(spec(PYTHON, "-c", script)))[0] == 0
    assert (await output(spec(PYTHON, "-c", script, limits=limits)))[0] != 0


@both_tiers
async def test_nothing_runs_between_freeze_and_thaw(spec, launch, work, tier):
    script = "for n in 1 2 3; do (while :; do /bin/echo >> beats; done) & done; wait"
    box = await launch(spec("sh", "-c", script, tier=tier))
    beats = work / "beats"
    await until(beats.exists)
    for _ in range(3):
        await box.freeze()
        frozen = beats.stat().st_size
        await output(spec("sleep", "0.1"))
        assert beats.stat().st_size == frozen
        box.thaw()
        await until(lambda frozen=frozen: beats.stat().st_size > frozen)


async def test_sigcont_does_not_thaw(spec, launch, work):
    mark = uuid.uuid4().hex
    box = await launch(spec("sh", "-c", "while :; do echo >> beats; done", mark))
    await until((work / "beats").exists)
    await box.freeze()
    frozen = (work / "beats").stat().st_size
    for pid in running(mark):
        os.kill(pid, signal.SIGCONT)
    await output(spec("sleep", "0.1"))
    assert running(mark)
    assert (work / "beats").stat().st_size == frozen


@both_tiers
@pytest.mark.parametrize("frozen", [False, True])
async def test_kill_leaves_no_process(spec, launch, work, tier, frozen):
    mark = uuid.uuid4().hex
    script = f"setsid sh -c 'touch up; sleep 99; : {mark}' & sleep 99"
    box = await launch(spec("sh", "-c", script, tier=tier))
    await until((work / "up").exists)
    namespace = os.readlink(f"/proc/{box.pid}/ns/pid")
    if frozen:
        await box.freeze()
    await box.kill()
    assert await box.wait() == 137
    assert running(mark) == []
    assert namespace not in {os.path.realpath(p)[-16:] for p in Path("/proc").glob("[0-9]*/ns/pid")}


async def test_a_signal_reaches_the_command(spec, launch, work):
    box = await launch(spec("sh", "-c", "trap 'exit 5' TERM; touch up; sleep 99 & wait"))
    await until((work / "up").exists)
    box.signal(signal.SIGTERM)
    assert await box.wait() == 5


@pytest.mark.parametrize("frozen", [False, True])
async def test_nothing_outlives_the_kernel(frozen):
    mark = uuid.uuid4().hex
    kernel = f"""if True:
        import asyncio, os
        from narrows.sandbox.process import Spec, start
        async def main():
            command = ("sh", "-c", "echo; sleep 99; :", os.environ["MARK"])
            box = await start(Spec(command=command, state="/nonexistent"), (0, 1, 2))
            os.read(0, 1)
            if {frozen}: await box.freeze()
            os.kill(os.getpid(), 9)
        asyncio.run(main())"""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", kernel),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "MARK": mark},
    )
    await child.stdout.readline()
    assert running(mark)
    await child.communicate(b"x")
    await until(lambda: not running(mark))


async def test_a_missing_command_is_named(spec):
    status, printed = await output(spec("no-such-agent"))
    assert status == 127
    assert "no-such-agent" in printed


@pytest.mark.parametrize(
    ("patch", "tier", "remedy"),
    [
        ((process, "PATH", "/nonexistent"), "process", "apt install bubblewrap"),
        ((gvisor, "PATH", "/nonexistent"), "gvisor", "apt install runsc"),
        ((sys, "platform", "darwin"), "process", "Linux virtual machine"),
    ],
)
def test_a_missing_tier_is_refused_with_a_remedy(monkeypatch, patch, tier, remedy):
    monkeypatch.setattr(*patch)
    with pytest.raises(Refused) as refusal:
        process.require(tier)
    assert remedy in refusal.value.remedy


async def test_restricted_user_namespaces_are_refused_with_a_remedy(spec):
    restricted = ("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns")
    with pytest.raises(Refused) as refusal:
        await output(spec("true", enter=restricted))
    assert "sysctl" in refusal.value.remedy


if os.getuid() == 0:

    def test_all_of_this_holds_for_an_ordinary_user():
        rerun_as_ordinary_user(__file__)
