"""Fuzz the C parsers with libFuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer.

Needs clang and its sanitizer libraries (Debian: ``clang`` and ``libclang-rt-dev``).
"""

import argparse
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NATIVE = ROOT / "packages" / "dipecs-collector" / "native"

#: The first byte of an input.
STAT, STATUS, RING, TASKS = (bytes([number]) for number in range(4))


def compile_harness(program: Path, compiler: str, *flags: str) -> None:
    sources = [Path(__file__).with_name("fuzz_harness.c"), *sorted(NATIVE.glob("*.c"))]
    sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1"]
    # Where addresses are strongly randomized, older sanitizers crash now and then in a PIE.
    command = [compiler, *sanitize, "-no-pie", *flags, f"-I{NATIVE}", *map(str, sources)]
    subprocess.run([*command, "-ldl", "-o", program], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "fuzz")
    options = parser.parse_args()

    corpus = options.folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    (corpus / "stat").write_bytes(STAT + Path("/proc/self/stat").read_bytes())
    (corpus / "status").write_bytes(STATUS + Path("/proc/self/status").read_bytes())
    (corpus / "ring").write_bytes(RING + struct.pack("=BI4xi4xI36x", 1, 4, 7, 32))
    (corpus / "tasks").write_bytes(TASKS + b"\1" + struct.pack("=QiI24xI28x", 5, 7, 1, 1) * 2)

    program = options.folder.resolve() / "fuzzer"
    compile_harness(program, "clang", "-fsanitize=fuzzer", "-DFUZZING")
    limits = [f"-max_total_time={options.seconds}", "-timeout=10", "-max_len=16384"]
    return subprocess.call([program, *limits, f"-artifact_prefix={options.folder}/", corpus])


if __name__ == "__main__":
    sys.exit(main())
