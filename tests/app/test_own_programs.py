"""I0: the kernel runs nothing that a task wrote, whatever the shell that started it searches."""

import subprocess

from tests.app.test_run import grant, sh


def test_a_git_that_the_agent_puts_on_a_relative_path_is_not_run(project, tmp_path):
    subprocess.run(["git", "init", "-q", project.folder], check=True)
    project.write("bin/git", '#!/bin/sh\nexec /usr/bin/git "$@"\n').chmod(0o755)
    project.env["PATH"] = f"./bin:{project.env['PATH']}"
    project.apply(grant())
    script = f'#!/bin/sh\ntouch {tmp_path}/ran\nexec /usr/bin/git "$@"\n'
    sh(project, "cat > bin/git", input=script)
    sh(project, "true")
    assert (project.folder / "bin/git").read_text() == script and not (tmp_path / "ran").exists()


def test_a_module_that_the_agent_puts_on_pythons_path_is_not_imported(project, tmp_path):
    project.write("src/mine.py", "")
    project.env["PYTHONPATH"] = str(project.folder / "src")
    project.apply(grant())
    module = f"open('{tmp_path}/ran', 'w')\nraise ImportError\n"
    sh(project, "cat > src/uvicorn.py", input=module)
    del project.env["PYTHONPATH"]
    project.narrows("console", check=False)  # the kernel imports its web server only now
    assert (project.folder / "src/uvicorn.py").exists() and not (tmp_path / "ran").exists()
    assert (project.home / "web.port").exists()
