"""Where a daemon keeps its state and its socket, and where its config is."""

import os
from pathlib import Path
from typing import Self

import attrs
import platformdirs


@attrs.frozen
class Places:
    state_dir: Path
    socket: Path

    @property
    def database(self) -> Path:
        return self.state_dir / "dipecs.db"

    @classmethod
    def of(cls, state_dir: Path | None) -> Self:
        """The given folder; else the system's places for root, and the user's own for others."""
        if state_dir is not None:
            return cls(state_dir.absolute(), state_dir.absolute() / "control.sock")
        if os.geteuid() == 0:
            return cls(Path("/var/lib/dipecs"), SYSTEM_SOCKET)
        state_dir = platformdirs.user_state_path("dipecs")
        runtime_dir = os.environ.get("XDG_RUNTIME_DIR")
        socket_dir = Path(runtime_dir, "dipecs") if runtime_dir else state_dir
        return cls(state_dir, socket_dir / "control.sock")

    @property
    def sockets(self) -> list[Path]:
        """A daemon links its socket from the state folder, for callers with another environment."""
        return list(dict.fromkeys((self.socket, self.state_dir / "control.sock")))

    def create(self) -> None:
        """Root's daemon serves everyone, so others may pass through to its socket, but not list."""
        mode = 0o711 if os.geteuid() == 0 else 0o700
        for folder in (self.state_dir, self.socket.parent):
            folder.mkdir(mode, parents=True, exist_ok=True)

    def link_socket(self) -> None:
        for link in self.sockets[1:]:
            link.unlink(missing_ok=True)
            link.symlink_to(self.socket)


SYSTEM_SOCKET = Path("/run/dipecs/control.sock")


def default_config() -> Path:
    folder = Path("/etc/dipecs") if os.geteuid() == 0 else platformdirs.user_config_path("dipecs")
    return folder / "config.toml"
