import os
import random
import signal
import subprocess
import time

import pytest

LISTING = (
    "find . -path ./.git -prune -o -type d -print -o -type l -printf '%p %l\\n'"
    " -o -printf '%p %m ' -exec cksum {} ';' | sort"
)


def test_edits_reach_the_real_folder(anyone):
    anyone.open().box(
        "echo two >> a.txt; mkdir -p x/y; echo z > x/y/z; chmod +x x/y/z; mv src lib;"
        "printf q > \"$(printf 'odd \\377\\n name')\""
    )
    assert anyone.host("cat a.txt lib/b.py; test -x x/y/z; test ! -e src") == "one\ntwo\ncode"
    assert anyone.host(LISTING) == anyone.box(LISTING)
    assert anyone.held() == {}


def test_edits_arrive_without_being_asked_for(project):
    project.open().unseen("echo new > new.txt")
    project.until("test -s new.txt")


def test_the_hosts_changes_show_in_the_view(anyone):
    anyone.open().box("cat a.txt src/b.py; test ! -e c; echo mine > m; mkdir d; echo mine > d/m")
    anyone.host("sed -i s/one/two/ a.txt; echo c > c; rm -r src; echo host > m; echo host > d/h")
    assert anyone.box("cat a.txt c m d/h; test ! -e src") == "two\nc\nhost\nhost"
    anyone.host("mv d e")
    assert anyone.box("ls . e") == ".:\na.txt\nc\ne\nm\n\ne:\nh\nm"


def test_a_file_that_the_sandbox_keeps_open_still_follows_the_host(project):
    holder = project.open().spawn(project.sandbox("cd src; exec 3< b.py; echo; read x; cat b.py"))
    holder.stdout.readline()
    project.host("sed -i s/code/newer/ src/b.py")
    project.ask("settle")
    assert holder.communicate("\n")[0] == "newer\n"


def test_a_folder_that_the_sandbox_made_can_be_renamed_later(project):
    project.open().box("mkdir build; echo x > build/x")
    project.host("mkdir other")
    project.box('perl -e \'rename "build", "done" or die $!\'')
    assert project.host("cat done/x; test ! -e build") == "x"


def at_once(project, on_host, in_sandbox):
    project.owner.send_signal(signal.SIGSTOP)
    os.waitpid(project.owner.pid, os.WUNTRACED)
    project.unseen(in_sandbox)
    project.host(on_host)
    project.owner.send_signal(signal.SIGCONT)
    project.ask("settle")


def test_when_both_change_a_file_both_versions_are_kept(anyone):
    at_once(anyone.open(), "echo host > a.txt", "echo sandbox > a.txt")
    assert anyone.host("cat a.txt") == anyone.box("cat a.txt") == "host"
    assert anyone.held() == {"a.txt": "the host changed it too"}
    anyone.review("accept", "a.txt")
    assert anyone.host("cat a.txt ../state/replaced/*/a.txt") == "sandbox\nhost"


def test_a_removal_never_takes_what_the_host_has_just_written(project):
    at_once(project.open(), "echo host > src/new; echo host > a.txt", "rm -r src a.txt")
    assert project.host("cat src/* a.txt") == project.box("cat src/* a.txt") == "host\nhost"


def test_a_version_from_the_host_is_saved_before_the_sandbox_replaces_it(project):
    project.open().host("echo host > a.txt")
    project.box("echo sandbox > a.txt")
    assert project.host("cat a.txt ../state/replaced/*/a.txt") == "sandbox\nhost"


def test_a_crash_loses_no_work(anyone):
    anyone.open().box("echo early > early; echo early > kept")
    anyone.owner.send_signal(signal.SIGSTOP)
    os.waitpid(anyone.owner.pid, os.WUNTRACED)
    anyone.unseen(
        "echo late > late; rm early src/b.py; git add late; git commit -qm late;"
        "echo sandbox > a.txt; echo x > .envrc; echo x > locked; chmod 0 locked"
    )
    anyone.crash()
    anyone.host("echo host > a.txt; echo host > kept")
    anyone.open()
    assert anyone.host("cat late a.txt kept locked; ls src") == "late\nhost\nhost\nx"
    assert anyone.host("git log -1 --format=%s; test ! -e early") == "late"
    assert set(anyone.held()) == {"a.txt", ".envrc"}
    anyone.close()
    assert anyone.host("ls ../state/views") == ""


def test_two_folders_share_one_namespace(project):
    project.host("mkdir '../my, notes:'")
    project.open(project.top / "my, notes:", project.folder / "src")
    project.box("echo a | tee src/a ../my*/a ../'my, notes:'/b", check=False)
    assert project.host("cat src/a ../my*/b") == "a\na"


def test_two_views_of_one_folder_see_each_other(project):
    first = project.open().enter
    project.open().box("echo second > s")
    project.enter = first
    project.unseen("echo first > f; until test -s s; do sleep 0.02; done")
    project.until("test -s f")
    assert project.box("cat f s") == "first\nsecond"


def test_a_folder_that_holds_the_state_is_refused(project):
    with pytest.raises(PermissionError, match="overlaps the state"):
        project.open(project.top)


@pytest.mark.parametrize("seed", range(int(os.environ.get("VIEW_SEEDS", 3))))
def test_the_two_sides_taking_turns_behave_like_one_folder(project, seed):
    pick = random.Random(seed).choice
    paths = ["a.txt", "src", "src/b.py", "d", "d/e", "d/e/f", "src/d", "g"]
    steps = [
        "echo {n} > {0}",
        "echo {n} >> {0}",
        "mkdir -p {0}",
        "mkdir -p {0}; echo {n} > {0}/f",
        "rm -rf {0}",
        "rm -rf {0}; mkdir {0}",
        "test -e {1} || mv {0} {1}",
        "test -f {0} && sed -i s/$/{n}/ {0}",
        "test -f {0} && chmod +x {0}",
    ]
    project.host("cp -a . ../model")
    project.open()
    story = []
    for n in range(30):
        script = "; ".join(pick(steps).format(pick(paths), pick(paths), n=n) for _ in range(3))
        side = pick([project.host, project.box])
        story.append(f"{side.__name__}: {script}")
        side(script, check=False)
        project.host(f"cd ../model; {script}", check=False)
        expected = project.host(f"cd ../model; {LISTING}")
        assert (project.box(LISTING), project.host(LISTING)) == (expected,) * 2, "\n".join(story)
    project.close()
    assert (project.host(LISTING), project.held()) == (expected, {})


@pytest.mark.parametrize("seed", range(int(os.environ.get("VIEW_SEEDS", 2))))
def test_the_two_sides_writing_at_once_converge_and_keep_every_new_file(project, seed):
    def script(side):
        pick = random.Random(f"{seed}{side}").choice
        steps = ["echo {n} > {0}", "mkdir -p {0}; echo {n} > {0}/f", "rm -rf {0}", "mv {0} {1}"]
        paths = ["a.txt", "d", "d/e", "g"]
        return "".join(
            f"{pick(steps).format(pick(paths), pick(paths), n=f'{side}{n}')};"
            f"mkdir -p k/{n % 9}; echo {n} > k/{n % 9}/{side}{n};"
            for n in range(80)
        )

    writers = [project.open().sandbox(script("s"), "-c"), ["sh", "-c", script("h")]]
    writers = [project.spawn(command, stderr=subprocess.DEVNULL) for command in writers]
    while any(writer.poll() is None for writer in writers):
        project.ask("settle")
    for writer in writers:
        writer.communicate()
    listing = f"{LISTING} | grep -v narrows-"  # A move may have copied a file in transit.
    deadline = time.monotonic() + 60
    while project.box(listing) != project.host(listing) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert project.box(listing) == project.host(listing)
    project.close()
    assert project.host("cat k/*/* | wc -l; ls ../state/views") == "160"


def test_more_changes_than_inotify_can_queue_all_cross(project):
    flood = 'perl -e \'for (1..$ARGV[0]) {{ utime undef, undef, "a.txt", "src" }}\' {}'
    flood = flood.format(project.host("cat /proc/sys/fs/inotify/max_queued_events"))
    project.open().box("cat src/b.py")
    at_once(project, f"{flood}; rm src/b.py; mkdir h; echo h | tee h/h > h/.env", "true")
    project.owner.send_signal(signal.SIGSTOP)
    project.host(flood)
    project.unseen("mkdir s; echo s > s/s")
    project.owner.send_signal(signal.SIGCONT)
    assert project.box("ls -A h src") == "h:\nh\n\nsrc:"
    assert project.host("cat s/s") == "s"


def test_the_view_works_with_no_inotify_watches(project):
    project.ask("forbid_watches")
    project.open().box("cat a.txt src/b.py; echo s > s; git add s; git commit -qm s")
    project.host("sed -i s/one/two/ a.txt; rm -r src; echo h >> s; git commit -qam h")
    assert project.box("cat a.txt s; git status -s; git log --format=%s; echo t > s; ls") == (
        "two\ns\nh\nh\ns\nfirst\na.txt\ns"
    )
    assert (project.host("cat s"), project.held()) == ("t", {})


def test_odd_files_neither_block_a_sync_nor_carry_privilege(anyone):
    anyone.open().box(
        "mkfifo pipe; cp /bin/true tool; chmod 4755 tool; echo ok > ok;"
        "mkdir -p $(seq -s/ 120); cd .git; rm index packed-refs; mkfifo index packed-refs"
    )
    anyone.close()
    assert anyone.host("test ! -e pipe; stat -c %a tool; cat ok") == "755\nok"
    anyone.open().close()
    assert anyone.host("ls -d ../state/kept/*/layer/$(seq -s/ 120) | wc -l") == "1"


def test_a_file_that_changes_while_it_is_copied_is_no_conflict(project):
    writer = project.open().spawn(project.sandbox("for n in $(seq 8000); do echo $n > a.txt; done"))
    while writer.poll() is None:
        project.ask("settle")
    writer.communicate()
    project.close()
    assert (project.host("cat a.txt"), project.held()) == ("8000", {})


def test_a_file_that_the_host_keeps_rewriting_is_no_conflict(project):
    project.open().box("echo sandbox > a.txt")
    writer = project.spawn(["sh", "-c", "for n in $(seq 8000); do echo $n > a.txt; done"])
    while writer.poll() is None:
        project.ask("settle")
    writer.communicate()
    assert (project.box("cat a.txt"), project.host("cat a.txt")) == ("8000", "8000")
    assert project.held() == {}
