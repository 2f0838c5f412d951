"""Completion, by pressing Tab in each real shell that is installed."""

import os
import pty
import select
import shlex
import shutil
import subprocess
import sys

import pytest

from counterfoil.surfaces.cli.main import main

SHELLS = {
    "bash": (["--norc"], 'eval "$(counterfoil completion bash)"'),
    "zsh": (["--no-rcs"], 'eval "$(counterfoil completion zsh)"'),
    "fish": (["--no-config"], "counterfoil completion fish | source"),
}


@pytest.mark.parametrize(
    ("line", "offered", "not_offered"),
    [
        ("", "approvals", "list"),
        ("--as runs ", "demo", "fork"),
        ("runs --json ", "fork", "demo"),
        ("runs fork run_1 --", "--repin", "--state"),
        ("runs list --state ", "held", "--limit"),
        ("run --detach -", "--model", "held"),
        ("completion ", "fish", "demo"),
    ],
)
def test_what_is_offered_depends_on_what_came_before(capsys, line, offered, not_offered):
    assert main(["--complete", *line.split(" ")]) == 0

    words = capsys.readouterr().out.split()
    assert offered in words
    assert not_offered not in words


@pytest.mark.parametrize("line", ["-C ", "knowledge add ", "runs list --limit ", "nonsense ", "runs nonsense --"])
def test_nothing_is_offered_where_a_file_or_free_text_goes(capsys, line):
    assert (main(["--complete", *line.split(" ")]), capsys.readouterr().out) == (0, "")


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_a_command_a_flag_and_a_file(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "handbook.md").touch()
    # The real program, but for the finished command, which only says what it was given.
    (program := tmp_path / "counterfoil").write_text(
        '#!/bin/sh\n[ "$1" = knowledge ] && exec echo "GOT $* END"\n'
        f'exec {shlex.quote(sys.executable)} -m counterfoil "$@"'
    )
    program.chmod(0o755)
    flags, setup = SHELLS[shell]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "dumb"}
    ours, theirs = pty.openpty()
    on_the_terminal = f"import os, sys; os.login_tty({theirs}); os.execvp(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", on_the_terminal, shell, *flags, "-i"]
    child = subprocess.Popen(command, cwd=tmp_path, env=environment, pass_fds=[theirs])

    def type_until(keys, wanted):
        os.write(ours, keys.encode())
        shown = b""
        while wanted not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)
        return shown.decode()

    try:
        type_until(f"{setup}; echo READY$TERM\n", b"READYdumb")
        assert "GOT knowledge add --prune handbook.md END" in type_until(
            "counterfoil kno\tadd --pru\thand\t\n", b" END"
        )
    finally:
        child.kill()
        child.wait()
        os.close(ours)
        os.close(theirs)
