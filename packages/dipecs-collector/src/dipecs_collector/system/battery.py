"""Read the batteries from sysfs.

psutil reads only the first battery, which is wrong on a laptop with two, and it cannot be installed
on Android.
"""

from pathlib import Path

import attrs

from dipecs_collector.linux.regular_files import read_kernel_file


@attrs.frozen
class Battery:
    """The combined battery state. A field is None if unknown, or if there is no battery."""

    percent: int | None = None
    is_charging: bool | None = None


@attrs.frozen
class _Supply:
    folder: Path

    def text(self, name: str) -> str:
        return read_kernel_file(self.folder / name)

    def number(self, name: str) -> int | None:
        text = self.text(name)
        return int(text) if text.isdecimal() else None

    def fill(self, unit: str) -> tuple[int, int] | None:
        """Present and full amount of ``energy`` (µWh) or ``charge`` (µAh)."""
        now = self.number(f"{unit}_now")
        full = self.number(f"{unit}_full") or self.number(f"{unit}_full_design")
        return (now, full) if now is not None and full else None

    def percent(self) -> float | None:
        if (capacity := self.number("capacity")) is not None:
            return min(capacity, 100)
        fill = self.fill("energy") or self.fill("charge")
        return min(100 * fill[0] / fill[1], 100) if fill else None

    def full_energy(self) -> float | None:
        if energy := self.fill("energy"):
            return energy[1]
        charge = self.fill("charge")
        microvolts = self.number("voltage_min_design") or self.number("voltage_now")
        return charge[1] * microvolts / 1e6 if charge and microvolts else None


def read_battery(sys_root: Path = Path("/sys")) -> Battery:
    """Combine the system's batteries, ignoring those of devices such as a mouse."""
    try:
        supplies = [_Supply(folder) for folder in (sys_root / "class/power_supply").iterdir()]
    except OSError:
        return Battery()
    batteries = [
        supply
        for supply in supplies
        if supply.text("type") == "Battery"
        and supply.text("scope") != "Device"
        and supply.text("present") != "0"
    ]
    return Battery(_percent(batteries), _is_charging({each.text("status") for each in batteries}))


def _percent(batteries: list[_Supply]) -> int | None:
    """Average the charge levels, weighted by capacity if every battery reports one."""
    known = [(pct, each.full_energy()) for each in batteries if (pct := each.percent()) is not None]
    if not known:
        return None
    sized = all(size for _, size in known)
    weighted = [(pct, size if size and sized else 1) for pct, size in known]
    return round(sum(pct * size for pct, size in weighted) / sum(size for _, size in weighted))


def _is_charging(statuses: set[str]) -> bool | None:
    """``Full`` counts as charging, as on Android: the charger is what keeps it so."""
    if "Charging" in statuses:
        return True
    if statuses & {"Discharging", "Not charging"}:
        return False
    return True if "Full" in statuses else None
