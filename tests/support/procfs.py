"""A plain Python reading of /proc's text, and a writer of it."""

import os
import re

PAGE_KB = os.sysconf("SC_PAGESIZE") // 1024
TICKS = os.sysconf("SC_CLK_TCK")
_LIMITS = {
    4: 2**31 - 1,
    9: 2**32 - 1,
    14: 2**52,
    15: 2**52,
    20: 2**32 - 1,
    22: 2**64 - 1,
    24: 2**52,
}


def stat_text(pid, name=b"app", *, state=b"S", ppid=1, flags=0, ticks=0, threads=1, start=7, rss=9):
    fields = (pid, name, state, ppid, flags, ticks, threads, start, rss)
    return b"%d (%b) %b %d 1 1 0 -1 %d 0 0 0 0 %d 2 0 0 20 0 %d 0 %d 4096 %d 0 0\n" % fields


def parse_stat(text):
    head, _, tail = text.rpartition(b")")
    before = re.fullmatch(rb"(\d+) \((.*)", head, re.DOTALL)
    after = re.match(rb" (.)((?: [^ \t\n]*){21})", tail, re.DOTALL)
    if not (before and after) or int(before[1]) >= 2**31:
        return None
    words = dict(enumerate(after[2].split(b" "), 3))
    if not all(words[n].isdigit() and int(words[n]) <= limit for n, limit in _LIMITS.items()):
        return None
    return {
        "pid": int(before[1]),
        "ppid": int(words[4]),
        "name": before[2][:63].partition(b"\0")[0],
        "state": after[1],
        "start_ticks": int(words[22]),
        "rss_kb": int(words[24]) * PAGE_KB,
        "cpu_ms": (int(words[14]) + int(words[15])) * 1000 // TICKS,
        "threads": int(words[20]),
        "is_kernel_thread": bool(int(words[9]) & 0x200000),
    }


def parse_uid(text):
    line = re.search(rb"^Uid:[ \t]*([^ \t\n]*)", text, re.MULTILINE)
    return int(line[1]) if line and line[1].isdigit() and int(line[1]) < 2**32 else None
