/* Listing all processes, from /proc or from the task iterator, and diffing the lists. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "native.h"

struct entry {
    struct dp_process process;
    uint64_t cpu_ns;   /* as of the last full read; 0 if unknown */
    uint64_t resident; /* likewise */
    int statm;         /* a kept descriptor, or -1 */
};

struct vector {
    void *items;
    size_t count, capacity;
};

struct dp_scanner {
    DIR *root;
    bool is_live;
    int spare, lowest_kept;
    struct vector last, next; /* of struct entry, by pid */
    struct vector tasks;      /* of bytes */
    struct vector changes;    /* of struct dp_process */
};

static bool reserve(struct vector *vector, size_t count, size_t item_size)
{
    if (count <= vector->capacity)
        return true;
    size_t capacity = count + count / 4;
    void *items = realloc(vector->items, capacity * item_size);
    if (items)
        vector->items = items, vector->capacity = capacity;
    return items;
}

/* The kernel lists in order as a rule, and qsort would not notice. */
static void sort(void *items, size_t count, size_t size, int (*order)(const void *, const void *))
{
    for (size_t i = 1; i < count; i++)
        if (order((char *)items + (i - 1) * size, (char *)items + i * size) > 0) {
            qsort(items, count, size, order);
            return;
        }
}

static int by_pid(const void *left, const void *right)
{
    return ((const struct entry *)left)->process.pid - ((const struct entry *)right)->process.pid;
}

static struct entry *find(const struct vector *table, int32_t pid)
{
    struct entry key = {.process.pid = pid};
    return table->count ? bsearch(&key, table->items, table->count, sizeof key, by_pid) : NULL;
}

static void release(struct dp_scanner *scanner, struct entry *entry)
{
    if (entry->statm >= 0)
        close(entry->statm), scanner->spare++;
    entry->statm = -1;
}

static bool differs(const struct dp_process *a, const struct dp_process *b)
{
    /* Python tells running, zombie and stopped apart, but not the kinds of sleep. */
    bool both_sleep = memchr("SDI", a->state, 3) && memchr("SDI", b->state, 3);
    return a->rss_kb != b->rss_kb || a->cpu_ms != b->cpu_ms || a->ppid != b->ppid ||
           a->uid != b->uid || a->threads != b->threads || (a->state != b->state && !both_sleep) ||
           a->is_kernel_thread != b->is_kernel_thread || strcmp(a->name, b->name);
}

static void report(struct dp_scanner *scanner, const struct entry *entry, enum dp_change change)
{
    struct dp_process *out = (struct dp_process *)scanner->changes.items + scanner->changes.count++;
    *out = entry->process;
    out->change = (uint8_t)change;
}

/* Makes `next` the last scan. The caller has reserved room for the changes. */
static long diff(struct dp_scanner *scanner)
{
    struct vector last = scanner->last, next = scanner->next;
    struct entry *old = last.items, *new = next.items;
    scanner->changes.count = 0;
    for (size_t i = 0, j = 0; i < last.count || j < next.count;) {
        int order = i == last.count ? 1 : j == next.count ? -1 : by_pid(&old[i], &new[j]);
        if (order > 0) {
            report(scanner, &new[j++], DP_APPEARED);
            continue;
        }
        release(scanner, &old[i]);
        if (order < 0 || old[i].process.start_ticks != new[j].process.start_ticks)
            report(scanner, &old[i], DP_EXITED);
        else if (differs(&old[i].process, &new[j++].process))
            report(scanner, &new[j - 1], DP_CHANGED);
        i++;
    }
    scanner->last = next;
    scanner->next = last;
    return (long)scanner->changes.count;
}

static bool reserve_changes(struct dp_scanner *scanner, size_t listed)
{
    return reserve(&scanner->changes, scanner->last.count + listed, sizeof(struct dp_process));
}

/* Any process's CPU clock is open to anyone, needs no descriptor and counts nanoseconds. */
static uint64_t read_cpu_ns(int32_t pid)
{
    struct timespec time;
    clockid_t clock = (clockid_t)(~(uint32_t)pid << 3 | 2); /* as clock_getcpuclockid makes it */
    if (clock_gettime(clock, &time))
        return 0;
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* UINT64_MAX if it cannot be read. A kept descriptor gives ESRCH once its process has gone, even
 * if the pid is in use again. */
static uint64_t read_resident(struct dp_scanner *scanner, struct entry *entry)
{
    int fd = entry->statm;
    if (fd < 0) {
        if ((fd = dp_open_file(dirfd(scanner->root), entry->process.pid, "statm")) < 0)
            return UINT64_MAX;
        if (scanner->spare > 0 &&
            (entry->statm = fcntl(fd, F_DUPFD_CLOEXEC, scanner->lowest_kept)) >= 0)
            scanner->spare--;
    }
    char text[160];
    long size = pread(fd, text, sizeof text - 1, 0);
    if (fd != entry->statm)
        close(fd);
    if (size <= 0) {
        release(scanner, entry);
        return UINT64_MAX;
    }
    text[size] = 0;
    return strtoull(text + strcspn(text, " "), NULL, 10);
}

/* Returns false if the process has gone. A shortage of our own must not pass for an exit, so then
 * what was known stands, and the next scan tries again. */
static bool read_fully(struct dp_scanner *scanner, struct entry *entry, bool is_known)
{
    struct dp_process process;
    int error = dp_read_process(dirfd(scanner->root), entry->process.pid, &process);
    if (error)
        entry->cpu_ns = 0;
    else
        entry->process = process;
    return !error || (error != -ESRCH && is_known);
}

/* A process changes its name, uid, state and threads only by running. Others can do two things to
 * it: take its pages, which statm shows at less than half the cost of stat, and orphan it. */
static bool refresh(struct dp_scanner *scanner, struct entry *entry)
{
    struct entry *old = find(&scanner->last, entry->process.pid);
    if (old)
        *entry = *old, old->statm = -1;
    if (scanner->is_live) {
        entry->cpu_ns = read_cpu_ns(entry->process.pid);
        entry->resident = read_resident(scanner, entry);
        if (old && entry->cpu_ns && entry->cpu_ns == old->cpu_ns &&
            entry->resident != UINT64_MAX && entry->resident == old->resident)
            return true;
    }
    return read_fully(scanner, entry, old);
}

static bool may_be_orphan(const struct dp_scanner *scanner, const struct dp_process *child)
{
    const struct entry *parent = find(&scanner->next, child->ppid);
    if (!parent)
        return child->ppid != 0;
    return parent->process.state == 'Z' || parent->process.start_ticks > child->start_ticks;
}

static int list_pids(struct dp_scanner *scanner)
{
    struct vector *next = &scanner->next;
    next->count = 0;
    rewinddir(scanner->root);
    for (struct dirent *item; errno = 0, item = readdir(scanner->root);) {
        uint64_t pid;
        const char *name = item->d_name;
        if (*name == '0' || !dp_parse_number(name, name + strlen(name), INT32_MAX, &pid))
            continue;
        if (!reserve(next, next->count + 1, sizeof(struct entry)))
            return -ENOMEM;
        ((struct entry *)next->items)[next->count++] =
            (struct entry){.process.pid = (int32_t)pid, .statm = -1};
    }
    return -errno;
}

long dp_scan_proc(struct dp_scanner *scanner)
{
    int error = list_pids(scanner);
    if (error || !reserve_changes(scanner, scanner->next.count))
        return error ? error : -ENOMEM;
    struct entry *entries = scanner->next.items;
    sort(entries, scanner->next.count, sizeof *entries, by_pid);

    size_t count = 0;
    for (size_t i = 0; i < scanner->next.count; i++) {
        if (refresh(scanner, &entries[i]))
            entries[count++] = entries[i];
        else
            release(scanner, &entries[i]);
    }
    scanner->next.count = count;
    for (size_t i = 0; scanner->is_live && i < count; i++)
        if (may_be_orphan(scanner, &entries[i].process))
            read_fully(scanner, &entries[i], true); /* the next scan reports an exit */
    return diff(scanner);
}

static int by_process_with_leader_first(const void *left, const void *right)
{
    const struct dp_task *a = left, *b = right;
    return a->pid != b->pid ? (a->pid < b->pid ? -1 : 1) : !a->is_leader - !b->is_leader;
}

/* As task_state_index() in the kernel's sched.h, with every kind of sleep as S. */
static uint8_t state_letter(const struct dp_task *task)
{
    if (task->exit_state)
        return task->exit_state & 0x20 ? 'Z' : 'X';
    uint32_t state = task->state;
    return state & 0x40 ? 'P' : state & 8 ? 't' : state & 4 ? 'T' : state ? 'S' : 'R';
}

/* One kernel has been seen to leave pid 1 out of the iterator, though /proc lists it. */
static void prepend_init(struct dp_scanner *scanner)
{
    struct entry init = {.process.pid = 1, .statm = -1}, *entries = scanner->next.items;
    if (!refresh(scanner, &init)) {
        release(scanner, &init);
        return;
    }
    memmove(entries + 1, entries, scanner->next.count++ * sizeof init);
    entries[0] = init;
}

long dp_scan_tasks(struct dp_scanner *scanner, int fd)
{
    struct vector *bytes = &scanner->tasks;
    bytes->count = 0;
    for (long size = 1; size;) {
        if (!reserve(bytes, bytes->count + 32768, 1))
            return -ENOMEM;
        size = read(fd, (char *)bytes->items + bytes->count, bytes->capacity - bytes->count);
        if (size < 0 && errno != EINTR && errno != EAGAIN)
            return -errno;
        bytes->count += size < 0 ? 0 : (size_t)size;
    }
    struct dp_task *tasks = bytes->items;
    size_t count = bytes->count / sizeof *tasks;
    if (!reserve(&scanner->next, count + 1, sizeof(struct entry)) ||
        !reserve_changes(scanner, count + 1))
        return -ENOMEM;
    sort(tasks, count, sizeof *tasks, by_process_with_leader_first);

    scanner->next.count = 0;
    for (size_t i = 0; i < count;) {
        const struct dp_task *task = &tasks[i];
        uint64_t cpu_ns = 0;
        while (i < count && tasks[i].pid == task->pid)
            cpu_ns += tasks[i++].cpu_ns;
        if (!task->is_leader || task->pid <= 0 || !task->threads || state_letter(task) == 'X')
            continue;
        struct entry *entry = (struct entry *)scanner->next.items + scanner->next.count++;
        *entry = (struct entry){
            .statm = -1,
            .process.pid = task->pid,
            .process.ppid = task->ppid,
            .process.uid = task->uid,
            .process.start_ticks = dp_ns_to_ticks(task->start_ns),
            .process.rss_kb = dp_pages_to_kb(task->rss_pages),
            .process.cpu_ms = dp_ticks_to_ms(dp_ns_to_ticks(cpu_ns)),
            .process.threads = task->threads,
            .process.state = state_letter(task),
            .process.is_kernel_thread = (task->flags & DP_PF_KTHREAD) != 0,
        };
        memcpy(entry->process.name, task->name, sizeof task->name);
    }
    if (scanner->is_live && !find(&scanner->next, 1))
        prepend_init(scanner);
    return diff(scanner);
}

const struct dp_process *dp_changes(const struct dp_scanner *scanner)
{
    return scanner->changes.items;
}

struct dp_scanner *dp_scanner_new(int root, bool is_live, int max_kept, int lowest_kept)
{
    struct dp_scanner *scanner = malloc(sizeof *scanner);
    int fd = scanner ? openat(root, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        if (fd >= 0)
            close(fd);
        free(scanner);
        return NULL;
    }
    *scanner = (struct dp_scanner){
        .root = folder, .is_live = is_live, .spare = max_kept, .lowest_kept = lowest_kept};
    return scanner;
}

void dp_scanner_free(struct dp_scanner *scanner)
{
    for (size_t i = 0; i < scanner->last.count; i++)
        release(scanner, (struct entry *)scanner->last.items + i);
    closedir(scanner->root);
    free(scanner->last.items);
    free(scanner->next.items);
    free(scanner->tasks.items);
    free(scanner->changes.items);
    free(scanner);
}
