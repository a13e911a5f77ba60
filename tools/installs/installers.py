"""Runs the commands of docs/install.md as they are written there."""

import contextlib
import re
import shutil
import sys
import zipfile
from pathlib import Path

import attrs

from tools.installs.main_job import run_main_job
from tools.installs.sandbox import ROOT, SCRIPTS, Failure, Sandbox, commit_all, expect, run

INSTALLERS = ("pip", "pipx", "uv")
SOURCES = ("clone", "git", "wheels")
_PAGE = ROOT / "docs/install.md"
_NEW_FILE = "packages/dipecs-spec/src/dipecs_spec/newer.py"


def documented(*first_cells: str) -> list[str]:
    """The code in the other cells of the one table row whose cells begin with these words."""
    start = r"^\| " + "".join(rf"{cell}\b[^|`]*\| " for cell in first_cells)
    [rest] = re.findall(rf"{start}(`.*)", _PAGE.read_text(), re.MULTILINE)
    return re.findall(r"`([^`]+)`", rest)


def _wheels_command() -> str:
    [command] = re.findall(r"^.*pip wheel .*packages/\*.*$", _PAGE.read_text(), re.MULTILINE)
    return str(command)


@attrs.frozen
class Account:
    """A new home, with an active virtual environment for pip, or else pipx or uv on its PATH."""

    home: Path
    env: dict[str, str]
    programs: Path

    def shell(self, command: str, cwd: Path | None = None) -> str:
        return run("sh", "-ec", command, cwd=cwd or self.home, env=self.env)

    def has(self, module: str) -> bool:
        python = (self.programs / "dipecs").resolve().with_name("python")
        code = f"import importlib.util as u; print(u.find_spec({module!r}) is not None)"
        return run(python, "-c", code, cwd=self.home, env=self.env) == "True\n"


def new_account(sandbox: Sandbox, home: Path, installer: str) -> Account:
    env = sandbox.environment(home)
    if installer == "pip":
        # ensurepip gives the pip that a user of this Python has.
        run(sys.executable, "-m", "venv", "venv", cwd=home, env=env)
        programs = home / "venv/bin"
        return Account(home, env | {"PATH": f"{programs}:{env['PATH']}"}, programs)
    programs = home / ".local/bin"
    programs.mkdir(parents=True)
    (programs / installer).symlink_to(SCRIPTS / installer)
    return Account(home, env | {"PIPX_DEFAULT_BACKEND": "pip"}, programs)


def _wheels(sandbox: Sandbox) -> Path:
    """Built once, from a clone that is then gone."""
    wheels = sandbox.folder / "wheels"
    if not wheels.exists():
        with sandbox.scratch() as home:
            clone = sandbox.clone(home / "clone")
            new_account(sandbox, home, "pip").shell(_wheels_command(), clone)
            (clone / "dist").rename(wheels)
    return wheels


def check_install(sandbox: Sandbox, installer: str, source: str, llm: bool, upgrade: bool) -> None:
    """Install, delete the source, do the main job, and remove."""
    command = documented(installer, source)[llm]
    flag, remove = documented(installer)
    with sandbox.scratch() as home:
        account = new_account(sandbox, home, installer)
        origin = home / "origin"
        if source == "wheels":
            shutil.copytree(_wheels(sandbox), origin / "dist")
        else:
            sandbox.clone(origin)
        command = command.replace("URL", origin.as_uri())
        cwd = home if source == "git" else origin
        account.shell(command, cwd)
        if upgrade:
            _advance(origin, source)
            account.shell(f"{command} {flag}", cwd)
            expect(account.has("dipecs_spec.newer"), "the upgrade left the old code in place")
        shutil.rmtree(origin)
        shutil.rmtree(home / ".cache", ignore_errors=True)
        expect(account.has("httpx") == llm, "httpx must come with the extra, and only with it")
        run_main_job(account.programs, home, account.env)
        account.shell(remove.replace("NAME", "dipecs-daemon" if source == "wheels" else "dipecs"))
        left = [path.name for path in home.glob("**/site-packages/dipecs*")]
        left += [path.name for path in account.programs.glob("dipecs*")]
        expect(not left, f"removing left {left}")


def _advance(origin: Path, source: str) -> None:
    """Make the source newer without a new version number, as most commits do."""
    if source != "wheels":
        (origin / _NEW_FILE).touch()
        commit_all(origin)
        return
    [wheel] = origin.glob("dist/dipecs_spec-*.whl")
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("dipecs_spec/newer.py", "")


def check_tripwire(sandbox: Sandbox) -> None:
    """The index must notice an unsafe command, or its silence about the others means nothing."""
    with sandbox.scratch() as home:
        layer = sandbox.clone(home / "clone") / "packages/dipecs-core"
        with contextlib.suppress(Failure):
            new_account(sandbox, home, "uv").shell(f"uv tool install {layer}")
    expect(sandbox.our_names_asked() == ["dipecs-spec"], "the index missed a request")
