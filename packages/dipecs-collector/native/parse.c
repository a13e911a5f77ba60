/* Reading one process from /proc. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "native.h"

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum { PPID = 4, FLAGS = 9, UTIME = 14, STIME = 15, THREADS = 20, START = 22, RSS = 24 };

uint64_t dp_pages_to_kb(uint64_t pages) { return pages * (uint64_t)(sysconf(_SC_PAGESIZE) / 1024); }
uint64_t dp_ticks_to_ms(uint64_t ticks) { return ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK); }
uint64_t dp_ns_to_ticks(uint64_t ns) { return ns / (uint64_t)(1000000000 / sysconf(_SC_CLK_TCK)); }

bool dp_parse_number(const char *text, const char *end, uint64_t max, uint64_t *out)
{
    *out = 0;
    for (const char *at = text; at < end; at++) {
        uint64_t digit = (uint64_t)(*at - '0');
        if (digit > 9 || *out > (max - digit) / 10)
            return false;
        *out = *out * 10 + digit;
    }
    return text < end;
}

static const char *word_end(const char *at, const char *end)
{
    while (at < end && *at != ' ' && *at != '\t' && *at != '\n')
        at++;
    return at;
}

bool dp_parse_stat(const char *text, size_t size, struct dp_process *out)
{
    /* The limits keep every later product within 64 bits. Other fields may be negative. */
    static const uint64_t limits[RSS + 1] = {
        [PPID] = INT32_MAX,     [FLAGS] = UINT32_MAX, [UTIME] = 1ULL << 52, [STIME] = 1ULL << 52,
        [THREADS] = UINT32_MAX, [START] = UINT64_MAX, [RSS] = 1ULL << 52,
    };
    uint64_t pid, values[RSS + 1];
    const char *end = text + size, *name = word_end(text, end);
    if (!dp_parse_number(text, name, INT32_MAX, &pid) || end - name < 2 || memcmp(name, " (", 2))
        return false;
    name += 2;

    /* The kernel does not escape the name, so only the last ')' surely ends it. */
    const char *at = end;
    while (at > name && at[-1] != ')')
        at--;
    if (at == name || end - at < 2 || *at != ' ')
        return false;
    size_t length = (size_t)(at - 1 - name);
    uint8_t state = (uint8_t)at[1];
    at += 2;

    for (int field = PPID; field <= RSS; field++) {
        if (at == end || *at != ' ')
            return false;
        const char *word = at + 1;
        at = word_end(word, end);
        if (limits[field] && !dp_parse_number(word, at, limits[field], &values[field]))
            return false;
    }
    *out = (struct dp_process){
        .pid = (int32_t)pid,
        .ppid = (int32_t)values[PPID],
        .start_ticks = values[START],
        .rss_kb = dp_pages_to_kb(values[RSS]),
        .cpu_ms = dp_ticks_to_ms(values[UTIME] + values[STIME]),
        .threads = (uint32_t)values[THREADS],
        .state = state,
        .is_kernel_thread = (values[FLAGS] & DP_PF_KTHREAD) != 0,
    };
    memcpy(out->name, name, length < sizeof out->name ? length : sizeof out->name - 1);
    return true;
}

bool dp_parse_uid(const char *text, size_t size, uint32_t *out)
{
    /* Here the kernel does escape a newline in the name, so no name can forge the line. */
    for (const char *at = text, *end = text + size; at < end; at++) {
        if ((at > text && at[-1] != '\n') || end - at < 4 || memcmp(at, "Uid:", 4))
            continue;
        for (at += 4; at < end && (*at == '\t' || *at == ' ');)
            at++;
        uint64_t uid;
        if (!dp_parse_number(at, word_end(at, end), UINT32_MAX, &uid))
            return false;
        *out = (uint32_t)uid;
        return true;
    }
    return false;
}

int dp_open_file(int root, int32_t pid, const char *name)
{
    char path[32];
    snprintf(path, sizeof path, "%d/%s", pid, name);
    return openat(root, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/* Every failure but a shortage of our own means that the process has gone or is hidden. */
static long read_file(int root, int32_t pid, const char *name, char *text, size_t capacity)
{
    int fd = dp_open_file(root, pid, name);
    long size = fd < 0 ? -1 : read(fd, text, capacity);
    if (size < 0)
        size = errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -errno : -ESRCH;
    if (fd >= 0)
        close(fd);
    return size;
}

int dp_read_process(int root, int32_t pid, struct dp_process *out)
{
    char text[2048];
    long size = read_file(root, pid, "stat", text, sizeof text);
    if (size < 0)
        return (int)size;
    /* A process that is being reaped shows state X, or no threads and no parent. */
    if (!dp_parse_stat(text, (size_t)size, out) || out->state == 'X' ||
        (!out->threads && !out->ppid))
        return -ESRCH;
    out->pid = pid;

    /* The files' owner is the effective uid, or root if the process is not dumpable. Only status
     * has the real uid; the folder's owner serves for a copied tree that lacks it. */
    size = read_file(root, pid, "status", text, sizeof text);
    if (size >= 0 && dp_parse_uid(text, (size_t)size, &out->uid))
        return 0;
    if (size < 0 && size != -ESRCH)
        return (int)size;
    struct stat folder;
    snprintf(text, sizeof text, "%d", pid);
    if (fstatat(root, text, &folder, 0))
        return -ESRCH;
    out->uid = folder.st_uid;
    return 0;
}
