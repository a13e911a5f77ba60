"""What a scenario measured, beside what it had to reach."""

import attrs


@attrs.frozen
class Finding:
    what: str
    measured: str
    target: str
    met: bool

    def row(self) -> str:
        verdict = "met" if self.met else "**missed**"
        return f"| {self.what} | {self.measured} | {self.target}: {verdict} |"
