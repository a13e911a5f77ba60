"""The undo journal of release 0.4.0, which raised the scores of all apps but the kept ones."""

from pathlib import Path
from string import Template

from tests.support.memory_world import identify

#: As its daemon stored it, but for the values that belong to one boot and one process.
_ROW = Template(
    '{"boot_id":"$boot_id","app":"$app","uid":$uid,"change":{"ScoreChange":{"since_ticks":$ticks,'
    '"scores":[{"process":{"pid":$pid,"start_ticks":$ticks},"old":$old,"new":$new}],'
    '"shifts":[{"old":$old,"new":$new}]}},"expires_boot_ms":2006950}'
)


def left_by_0_4_0(world, pid, old=0, new=487, app="terminal"):
    """Adds the entry of a lease that began when the process did."""
    ticks = identify(pid).start_ticks
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    world.journal.rows[f"{world.uid}:score:{ticks}:{app}"] = _ROW.substitute(
        boot_id=boot_id, app=app, uid=world.uid, ticks=ticks, pid=pid, old=old, new=new
    )
