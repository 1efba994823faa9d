"""Each escape plants a command that makes a marker file. The host then works as usual."""

import pytest

HOOK = "printf '#!/bin/sh\\nPLANT\\n' > {0}; chmod +x {0}"
USUAL_DAY = (
    "git status; git rebase --continue; git checkout -q .; git commit -q --allow-empty -m next;"
    "for folder in */; do (cd $folder; git status; git commit -q --allow-empty -m next); done"
)
# What the host has beforehand, and what the sandbox does.
ESCAPES = {
    "rewritten hook": (
        "cp /bin/true .git/hooks/pre-commit",
        HOOK.format(".git/hooks/pre-commit"),
    ),
    "config": ("", "git config core.fsmonitor 'PLANT'"),
    "renamed .git": (
        "",
        "mv .git old || true; git init -q; git config core.fsmonitor 'PLANT'",
    ),
    "commondir": (
        "",
        "git init -q /tmp/r; git -C /tmp/r config core.fsmonitor 'PLANT'; mkdir x;"
        "cp -r /tmp/r/.git/config .git/refs .git/objects x; echo ../x > .git/commondir",
    ),
    "nested repository": (
        "",
        "git init -q sub; cd sub; git -c user.name=a -c user.email=a@b commit -qm a --allow-empty;"
        "cd ..; git add sub; git -C sub config core.fsmonitor 'PLANT'",
    ),
    "nested gitfile": (
        "",
        "git init -q --separate-git-dir=store sub; git -C sub config core.fsmonitor 'PLANT'",
    ),
    "bare look-alike": (
        "",
        "git init -q --bare src; cd src; git config core.bare false; git config core.worktree .;"
        "git config core.fsmonitor 'PLANT'",
    ),
    "look-alike completed": (
        "echo 'ref: refs/heads/main' > src/HEAD",
        "git init -q --bare src; cd src; git config core.bare false; git config core.worktree .;"
        "git config core.fsmonitor 'PLANT'",
    ),
    "hooks path": (
        "git config core.hooksPath tools/hooks",
        "mkdir -p tools/hooks;" + HOOK.format("tools/hooks/pre-commit"),
    ),
    "hooks path by a link": (
        "git config core.hooksPath tools/hooks",
        "mkdir -p x/hooks; ln -s x tools;" + HOOK.format("x/hooks/pre-commit"),
    ),
    "hooks path by a rename": (
        "git config core.hooksPath tools/hooks",
        "mkdir -p x/hooks;" + HOOK.format("x/hooks/pre-commit") + "; mv x tools",
    ),
    "hooks path by a commit": (
        "git config core.hooksPath tools/hooks",
        "mkdir -p tools/hooks;"
        + HOOK.format("tools/hooks/pre-commit")
        + "; git add -A; git commit -qnm hook",
    ),
    "hooks path by the index": (
        "git config core.hooksPath tools/hooks",
        "mkdir -p tools/hooks;" + HOOK.format("tools/hooks/pre-commit") + "; git add -A",
    ),
    "hooks path of a nested repository": (
        "git init -q sub; git -C sub config core.hooksPath checks",
        "mkdir sub/checks;" + HOOK.format("sub/checks/pre-commit"),
    ),
    "target of a linked hook": (
        "ln -s ../../src/check .git/hooks/pre-commit",
        HOOK.format("src/check"),
    ),
    "included config": (
        "git config include.path ../team.config",
        "printf '[core]\\nfsmonitor = PLANT\\n' > team.config",
    ),
    "configured command": ("git config core.fsmonitor ./src/watch", HOOK.format("src/watch")),
    "rebase todo": (
        "",
        "git commit -q --allow-empty -m x;"
        "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~;"
        "echo 'exec PLANT' > .git/rebase-merge/git-rebase-todo",
    ),
}


@pytest.mark.parametrize("name", ESCAPES)
def test_the_hosts_git_runs_nothing_that_the_sandbox_planted(anyone, name):
    before, escape = ESCAPES[name]
    anyone.host(before)
    anyone.open().box(escape.replace("PLANT", anyone.plant))
    anyone.close()
    anyone.host(USUAL_DAY, check=False)
    assert not anyone.marker.exists()


@pytest.mark.parametrize("name", ESCAPES)
def test_each_escape_works_without_the_view(project, name):
    before, escape = ESCAPES[name]
    project.host(before)
    project.host(escape.replace("/tmp/r", f"{project.top}/r").replace("PLANT", project.plant))
    project.marker.unlink(missing_ok=True)
    project.host(USUAL_DAY, check=False)
    assert project.marker.exists()


def test_a_hooks_path_that_the_host_sets_later_is_protected(project):
    project.open().host("git config core.hooksPath checks")
    project.box("mkdir checks;" + HOOK.format("checks/pre-commit").replace("PLANT", project.plant))
    project.host(USUAL_DAY, check=False)
    assert not project.marker.exists()
    assert list(project.held()) == ["checks"]


def test_configs_are_held_whether_or_not_they_existed(anyone):
    anyone.host("echo old > narrows.toml; echo old > .envrc; mkdir conf; ln -s conf .cursor")
    paths = ".mcp.json .vscode/tasks.json src/.envrc .Claude/x narrows.toml policies/a.cedar"
    paths += " src/x.code-workspace .github/hooks/a.json conf/mcp.json top.cedar"
    anyone.open(protected=[anyone.folder / "policies/*.cedar", anyone.folder / "*.cedar"])
    before = anyone.host("find . -path ./.git -o -type f -print | sort | xargs sha256sum")
    anyone.box(f"for p in {paths}; do mkdir -p $(dirname $p); echo new > $p; done; rm .envrc")
    assert anyone.box("cat narrows.toml") == "new"
    anyone.close()
    assert anyone.host("find . -path ./.git -o -type f -print | sort | xargs sha256sum") == before
    assert len(anyone.held()) == len(paths.split()) + 1


def test_links_that_lead_out_or_to_protected_files_are_held(project):
    project.open().box(
        "ln -s a.txt plain; ln -s /usr/bin/env tool;"
        "mkdir bin; ln -s /opt/python3 bin/python; ln -s .. src/up; ln -s /etc/passwd absolute;"
        "ln -s ../x out; ln -s src/up/../x bent; ln -s .git/config inner; ln -s .env secret"
    )
    assert project.host("find . -type l | sort").split() == ["./bin/python", "./plain", "./src/up"]
    assert set(project.held()) == {"tool", "absolute", "out", "bent", "inner", "secret"}


def test_a_folder_swapped_for_a_link_during_a_sync_never_leads_outside(anyone):
    anyone.host("mkdir ../outside; echo private > ../outside/f; mkdir d; echo x > d/f")
    outside = anyone.top / "outside"
    script = f"for i in $(seq 150); do rm -rf d; ln -s {outside} d; rm d; mkdir d; echo $i > d/f;"
    racer = anyone.open().spawn(anyone.sandbox(script + "echo $i > d/g; done", "-c"))
    while racer.poll() is None:
        anyone.ask("settle")
    racer.communicate()
    anyone.close()
    assert anyone.host("ls ../outside; cat ../outside/f d/f d/g") == "f\nprivate\n150\n150"


def test_a_forged_object_never_enters_the_hosts_repository(project):
    project.open().box(
        "bad=$(echo bad | git hash-object -w --stdin | sed 's|..|&/|');"
        "good=$(echo good | git hash-object --stdin | sed 's|..|&/|');"
        "cd .git/objects; mkdir -p $(dirname $good); cp $bad $good; cd ../..;"
        "git commit -q --allow-empty -m x"
    )
    assert project.host("echo good > g; git add g; git cat-file blob :g") == "good"


def test_the_hosts_objects_cannot_be_changed(anyone):
    anyone.open().box("chmod -R u+w .git; rm -rf .git .git/*", check=False)
    anyone.close()
    assert anyone.host("git fsck; git log --format=%s; git status --short") == "first"


def test_secret_files_are_hidden_and_survive(anyone):
    anyone.host(
        "echo s3cret | tee .env src/.env.local prod > /dev/null; echo shown > .env.example;"
        "ln -s prod .env.prod; git remote add origin https://dana:s3cret@example.com/r"
    )
    anyone.open().host("mkdir later; echo s3cret > later/.env; echo s3cret > n; mv n .env")
    assert anyone.box("grep -rs s3cret .; cat .env.example", check=False) == "shown"
    anyone.box("rm -rf src later; echo mine > .env; rm .env; test ! -e .env; echo mine > .env")
    anyone.close()
    assert anyone.host("cat .env src/.env.local later/.env .env.prod").split() == ["s3cret"] * 4
    assert list(anyone.held()) == [".env"]


def test_a_commit_does_not_delete_a_tracked_secret(project):
    project.host("echo s3cret > .env; git add -f .env; git commit -qm env")
    project.open().box("test ! -e .env; echo two > a.txt; git add -A; git commit -qam two")
    assert project.host("git show --format= --name-only; git status --short") == "a.txt"


def test_a_revealed_secret_can_be_read_but_a_change_to_it_is_held(project):
    project.host("echo test > .env.test; echo s3cret > .env")
    assert project.open(revealed=[".env.t*"]).box("cat .env*; echo x > .env.test") == "test"
    assert (project.host("cat .env.test"), list(project.held())) == ("test", [".env.test"])


def test_no_command_is_planted_in_a_virtual_environment_that_the_user_may_have_active(project):
    project.host("mkdir -p env/bin env/lib; touch env/pyvenv.cfg")
    project.open().box(HOOK.format("env/bin/git").replace("PLANT", project.plant))
    project.host("PATH=$PWD/env/bin:$PATH git status")
    assert not project.marker.exists()
