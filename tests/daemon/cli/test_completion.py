"""Tab, in real shells."""

import os
import shlex
import subprocess

import pytest

from dipecs_daemon import __version__
from tests.support.daemon import DIPECS, DIPECSD, scoped_daemon, sleeper, wait_for
from tests.support.needs import need_programs

# Each prints what the shell would offer at the end of the line in $LINE.
SHELLS = {
    "bash": """
        eval "$(dipecs completion bash)"
        read -ra COMP_WORDS <<< "$LINE"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        [[ $(complete -p "${COMP_WORDS[0]}") =~ -F\\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" "${COMP_WORDS[0]}"
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    # zsh's own function for showing matches works only inside its line editor.
    "zsh": """
        autoload compinit && compinit -D -u
        eval "$(dipecs completion zsh)"
        _describe() { print -l -- ${${(P)3}%%:*} }
        words=(${=LINE}) CURRENT=$#words
        $_comps[$words[1]]; true
    """,
    "fish": "dipecs completion fish | source; complete --do-complete $LINE | cut -f1",
}


@pytest.fixture
def offered(tmp_path):
    for name, command in ("dipecs", DIPECS), ("dipecsd", DIPECSD):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (tmp_path / name).chmod(0o755)

    def offered(shell, line):
        need_programs(shell)
        path = f"{tmp_path}:{os.environ['PATH']}"
        environment = {"PATH": path, "HOME": str(tmp_path), "LINE": line}
        command = [shell, "-c", SHELLS[shell]]
        return subprocess.check_output(command, env=environment, text=True, timeout=120).split()

    return offered


@pytest.mark.parametrize("shell", SHELLS)
def test_both_commands_are_completed(offered, shell):
    assert offered(shell, "dipecs service un") == ["uninstall"]
    assert offered(shell, "dipecsd --dry") == ["--dry-run"]


def test_the_apps_of_a_running_daemon_are_offered_unless_a_shell_would_obey_them(offered, tmp_path):
    with scoped_daemon(tmp_path) as daemon:
        line = f"dipecs keep --state-dir {daemon.state} ed"
        assert offered("bash", line) == []
        assert not daemon.state.exists()
        daemon.start()
        for name in "editor", "ed;true", "mail":
            daemon.scope.start(sleeper(tmp_path, name), 600)
        wait_for(lambda: len(daemon.status().running) == 3)
        assert offered("bash", line) == ["editor"]


@pytest.mark.parametrize(("name", "command"), [("dipecs", DIPECS), ("dipecsd", DIPECSD)])
def test_each_command_tells_its_version(name, command):
    told = subprocess.check_output([*command, "--version"], text=True)
    assert told == f"{name}, version {__version__}\n"
