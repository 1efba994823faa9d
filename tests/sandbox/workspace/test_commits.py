import os
import signal

import pytest

STATE = "git status --short --branch; git log --format=%s; git branch; git tag"


def test_commits_branches_and_staged_changes_come_back(anyone):
    anyone.open().box(
        "git switch -qc topic; echo two > a.txt; git commit -qam two; git tag -a v1 -m v1;"
        "git commit -q --amend -m amended; git rm -q src/b.py; echo n > n; git add n; echo u > u"
    )
    expected = "## topic\nA  n\nD  src/b.py\n?? u\namended\nfirst\n  main\n* topic\nv1"
    assert anyone.host(STATE) == anyone.box(STATE) == expected
    anyone.close()
    assert anyone.host("git fsck --no-dangling; git log -1 --format=%an") == "Dana"
    assert anyone.held() == {}


def test_both_sides_take_turns_at_committing(anyone):
    anyone.open()
    for turn, side in enumerate([anyone.host, anyone.box] * 2):
        side(f"echo {turn} | tee a.txt > f{turn}; git add -A; git commit -qm {turn}; git gc -q")
        assert anyone.host(STATE) == anyone.box(STATE)
    assert anyone.host(STATE) == "## main\n3\n2\n1\n0\nfirst\n* main"
    anyone.host("git switch -qc old HEAD~2; git branch -qD main; echo s > s; git add s")
    assert anyone.box(STATE) == "## old\nA  s\n1\n0\nfirst\n* old"


@pytest.mark.parametrize(
    "layout",
    [
        "git update-index --index-version 4",
        "git config core.splitIndex true; git update-index --split-index",
        "rm -rf .git; git init -qb main --object-format=sha256; git add -A; git commit -qm first",
        "mv ../project ../base; cd ../base; git switch -q --detach;"
        "git worktree add -q ../project main",
        "rm -rf .git; git init -qb main",
        "git init -q ../lib; git -C ../lib commit -qm x --allow-empty;"
        "git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib",
    ],
)
def test_a_commit_comes_back_from_any_layout(project, layout):
    project.host(layout)
    project.open().box("git status; echo two > src/c.py; git add -A; git commit -qm two")
    project.close()
    assert project.host("git status --short; git log -1 --format=%s") == "two"
    assert project.held() == {}


def test_when_both_commit_both_commits_are_kept(project):
    project.open().owner.send_signal(signal.SIGSTOP)
    os.waitpid(project.owner.pid, os.WUNTRACED)
    project.unseen("echo s > s; git add s; git commit -qm sandbox")
    project.host("echo h > h; git add h; git commit -qm host")
    project.owner.send_signal(signal.SIGCONT)
    assert project.box(STATE) == project.host(STATE) == "## main\nA  s\nhost\nfirst\n* main"
    project.host("git gc -q --prune=now")
    project.review("accept", "branch main")
    assert project.host("git log --format=%s --branches=narrows") == "sandbox\nfirst"


def test_a_commit_of_a_protected_file_waits_for_review(project):
    project.open().box("git switch -qc topic; echo x > .envrc; git add -A; git commit -qm env")
    project.box("echo two > a.txt; git commit -qam two")
    project.close()
    assert project.host("git branch") == "* main"
    assert project.held()["branch topic"] == "its commits change .envrc"
    assert "+x" in project.review("difference", "branch topic")
    project.review("accept", "branch topic")
    project.review("accept", ".envrc")
    assert project.host(STATE) == "## topic\ntwo\nenv\nfirst\n  main\n* topic"
    assert project.host("git for-each-ref refs/narrows") == ""


def test_the_users_own_edit_of_a_protected_file_can_be_committed(project):
    project.host("echo mine > narrows.toml")
    project.open().box("git add -A; git commit -qm config")
    assert project.host("git status --short; git log -1 --format=%s") == "config"


def test_the_hosts_commits_are_not_dropped_without_review(project):
    project.host("git switch -qc work; git commit -q --allow-empty -m work; git switch -q main")
    project.host("git branch merged; git tag v1")
    project.open().box("git branch -qD work merged; git tag -d v1")
    assert project.host("git branch; git tag") == "* main\n  work\nv1"
    assert set(project.held()) == {"branch work", "tag v1"}


def test_a_discarded_change_leaves_the_view_too(project):
    project.open().box("mkdir .vscode; echo x > .vscode/t; git add -A; git commit -qm x")
    project.box("git config alias.x y")
    for name in project.held():
        project.review("discard", name)
    assert project.box(f"{STATE}; ls -A; ! git config alias.x").split("\n") == [
        *("## main", "first", "* main"),
        *(".git", "a.txt", "src"),
    ]
    project.close()
    assert project.held() == {}


def test_an_accepted_config_change_keeps_the_hosts_credentials(project):
    project.host("git remote add origin https://dana:s3cret@example.com/r; git config a.b c")
    project.open().box("git config alias.st status")
    project.review("accept", ".git/config")
    assert project.host("git config alias.st; git config remote.origin.url").split() == [
        "status",
        "https://dana:s3cret@example.com/r",
    ]


def test_a_stash_is_not_lost(project):
    project.open().box("echo two > a.txt; git stash -q")
    project.close()
    project.review("accept", *project.held())
    assert project.host("git stash pop -q; cat a.txt") == "two"


def test_the_sandbox_can_finish_the_hosts_merge(project):
    project.host("git switch -qc x; echo x > a.txt; git commit -qam x; git switch -q main")
    project.host("echo y > a.txt; git commit -qam y; git merge x", check=False)
    project.open().box("echo xy > a.txt; git commit -qam merged")
    assert project.host("git status --short; test ! -e .git/MERGE_HEAD; git branch --merged") == (
        "* main\n  x"
    )


def test_a_commit_waits_for_a_lock_on_the_host(project):
    project.open().host("touch .git/index.lock .git/refs/heads/main.lock")
    project.box("echo two > a.txt; git commit -qam two")
    project.host("rm .git/index.lock .git/refs/heads/main.lock")
    project.until('test "$(git --no-optional-locks status -s; git log -1 --format=%s)" = two')


def test_a_repository_that_the_sandbox_starts_is_one_item(project):
    project.host("rm -rf .git")
    project.open().box("git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm a")
    project.close()
    assert list(project.held()) == [".git"]
    project.review("accept", ".git")
    assert project.host("git status --short; git log --format=%s") == "a"


def test_a_burst_of_git_work_during_syncs_arrives_whole(project):
    script = (
        "for n in $(seq 12); do git switch -qc t$n; echo $n > f$n; git add -A; git commit -qm $n;"
        "git commit -q --amend -m again; git rebase -qf main; git switch -q main;"
        "git merge -q t$n; git branch -qd t$n; done; git gc -q"
    )
    worker = project.open().spawn(project.sandbox(script))
    while worker.poll() is None:
        project.ask("settle")
    worker.communicate()
    assert worker.returncode == 0
    project.close()
    assert project.host(STATE) == "## main\n" + "again\n" * 12 + "first\n* main"
    assert project.held() == {}
