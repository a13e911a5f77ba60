"""A program that uses files as it is told, and ways to check what was recorded of it."""

import functools

import trio

from dipecs_collector.profiling.command import record_command
from dipecs_spec.host.ranges import subtract, total

MIB = 1 << 20
THIRD_MIB = ((2 * MIB, MIB),)

# Does what its arguments say, in turn: map, read, hold, evict, list or probe PATH; fork
# or detach -; sleep MS.
READER = r"""
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
static char buffer[1 << 20];
int main(int count, char **words) {
    for (int i = 1; i + 1 < count; i += 2) {
        char step = *words[i];
        if (step == 's') { usleep(1000 * atoi(words[i + 1])); continue; }
        if (step == 'f') { if (fork()) return wait(0) < 0; continue; }
        if (step == 'd') { if (fork()) return 0; continue; }
        if (step == 'l') { readdir(opendir(words[i + 1])); continue; }
        if (step == 'p') { access(words[i + 1], F_OK); continue; }
        int fd = open(words[i + 1], O_RDONLY);
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
        if (step == 'e') posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        else if (step == 'm') {
            volatile char *map = mmap(0, 16 << 20, PROT_READ, MAP_PRIVATE, fd, 0);
            madvise((void *)map, 16 << 20, MADV_RANDOM);
            posix_fadvise(fd, 2 << 20, 1 << 20, POSIX_FADV_WILLNEED);
            for (int at = 2 << 20; at < 3 << 20; at += 4096) map[at];
        } else if (pread(fd, buffer, 1 << 20, 2 << 20) < 0) return 1;
        if (step != 'h') close(fd);
    }
}
"""


def record(*words, **options):
    return trio.run(functools.partial(record_command, "app", list(map(str, words)), **options))


def of(files, path):
    return next((file.ranges for file in files if file.path == str(path)), None)


def is_about(ranges, expected, slack=MIB // 4):
    """The kernel may have reclaimed a few idle pages."""
    return (
        total(subtract(expected, ranges)) <= total(expected) // 20
        and total(ranges) <= total(expected) + slack
    )
