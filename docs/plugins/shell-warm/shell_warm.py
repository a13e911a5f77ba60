"""Proposes to warm each command that hook.bash writes to a pipe."""

import contextlib
import json
import os
import sys
import threading
from pathlib import Path


def say(**line: object) -> None:
    print(json.dumps(line), flush=True)


def listen(pipe: int) -> None:
    for command in os.fdopen(pipe, errors="replace"):
        say(type="propose", action="PreWarmProcess", target=command.strip(), confidence=0.9)


def main() -> None:
    path = Path(os.environ["XDG_RUNTIME_DIR"], "dipecs-shell-warm")
    with contextlib.suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    pipe = os.open(path, os.O_RDWR)  # as a writer too, so that it does not end with a shell
    say(type="ready")
    threading.Thread(target=listen, args=[pipe], daemon=True).start()
    for _window in sys.stdin:  # ends with the daemon
        pass


if __name__ == "__main__":
    main()
