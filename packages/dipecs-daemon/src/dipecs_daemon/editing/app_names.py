"""Resolves an app's name to its id, through the daemon or else the state file."""

from concurrent.futures import ThreadPoolExecutor

from dipecs_daemon.config.schema import Config
from dipecs_daemon.control.messages import Resolve
from dipecs_daemon.control.protocol import ControlError
from dipecs_daemon.editing.editor import Editor
from dipecs_daemon.errors import BadInput
from dipecs_daemon.offline import perform_offline


def find_app(editor: Editor, name: str) -> str | None:
    """Return the app's id, or None unless exactly one installed or known app matches."""
    request = Resolve(app=name)
    try:
        if (resolved := editor.call(request)) is None:
            # In a thread, since the caller may be inside ``trio.run`` already.
            with ThreadPoolExecutor(1) as pool:
                resolved = pool.submit(perform_offline, editor.paths, Config(), request).result()
    except (BadInput, ControlError, OSError):
        return None
    return resolved.app if resolved.is_known else None
