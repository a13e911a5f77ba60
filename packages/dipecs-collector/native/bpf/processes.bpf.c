/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Reports the processes that may be apps. A command that has no known name and ends within two
 * seconds is only counted, and so never wakes the reader. All pids are as the reader knows them. */
#include "kernel.h"
#include "maps.h"

static long (*const update_element)(void *map, const void *key, const void *value, uint64_t flags) =
    (void *)2;
static long (*const delete_element)(void *map, const void *key) = (void *)3;
static uint64_t (*const monotonic_ns)(void) = (void *)5;
static long (*const read_user)(void *to, uint32_t size, uint64_t from) = (void *)112;
static long (*const read_kernel_string)(void *to, uint32_t size, const void *from) = (void *)115;
struct bpf_timer { uint64_t opaque[2]; } __attribute__((aligned(8)));
static long (*const timer_init)(struct bpf_timer *timer, void *map, uint64_t clock) = (void *)169;
static long (*const timer_set_callback)(struct bpf_timer *timer, void *callback) = (void *)170;
static long (*const timer_start)(struct bpf_timer *timer, uint64_t ns, uint64_t flags) =
    (void *)171;

struct qstr { const unsigned char *name; } RELOCATED;
struct dentry { struct qstr d_name; } RELOCATED;
struct path { struct dentry *dentry; } RELOCATED;
struct file { struct path f_path; } RELOCATED;
struct linux_binprm { struct file *file; const char *filename; } RELOCATED;
struct mm_struct { unsigned long arg_start, arg_end; } RELOCATED;

#define MS 1000000ull
/* For this long after an app's start, what it starts is reported early. Later, the app may have
 * ended, and nothing would link the helper to it. */
#define LAUNCH_NS (5000 * MS)
/* A user may start one program BURST times in a row, and then once each PERIOD_NS. */
#define PERIOD_NS (1000 * MS)
enum { BURST = 6 };
enum { CLOCK_MONOTONIC = 1, HASH = 1, ARRAY = 2, LRU_HASH = 9, NO_PREALLOC = 1 };
enum { TEXT_BYTES = 128, MAX_ARGUMENT_BYTES = 2048 };

/* A process that forked or called exec while these programs ran. */
struct process {
    struct bpf_timer timer;
    uint64_t launch_ends_ns;
    uint32_t launch_name; /* of the app whose launch it is part of */
    uint32_t report;      /* the enum dp_report that its timer sends */
    uint32_t is_uncounted;
};

#define MAP(kind, count, flags, key_type, value_type)                                              \
    struct {                                                                                       \
        NUMBER(type, kind);                                                                        \
        NUMBER(max_entries, count);                                                                \
        NUMBER(map_flags, flags);                                                                  \
        key_type *key;                                                                             \
        value_type *value;                                                                         \
    }

/* The reader holds all maps but the last. See linux/process_filter.py. */
MAP(ARRAY, DP_VARIABLES, 0, uint32_t, uint32_t) variables SEC(".maps");
MAP(HASH, DP_MAX_NAMES, NO_PREALLOC, uint32_t, uint32_t) names SEC(".maps");
MAP(HASH, DP_MAX_PIDS, NO_PREALLOC, int32_t, uint32_t) followed SEC(".maps");
MAP(HASH, DP_MAX_PIDS, NO_PREALLOC, int32_t, uint32_t) in_scope SEC(".maps");
/* The kernel cancels a map's timers when its last descriptor is closed. */
MAP(HASH, DP_MAX_PIDS, NO_PREALLOC, int32_t, struct process) processes SEC(".maps");
/* By uid and name: when the token bucket is full again. */
MAP(LRU_HASH, 1024, 0, uint64_t, uint64_t) full_at SEC(".maps");

INLINE void send(int32_t record)
{
    if (ringbuf_output(&ring, &record, sizeof record, 0))
        COUNT_LOSS(processes);
}

INLINE uint32_t *variable(uint32_t index) { return map_lookup_elem(&variables, &index); }

INLINE int is_scoped(void)
{
    uint32_t *value = variable(DP_IS_SCOPED);
    return value && *value;
}

static int report_lasting(void *map, int32_t *pid, struct process *process)
{
    process->is_uncounted = 0;
    if (!map_lookup_elem(&followed, pid))
        send(*pid | process->report);
    return 0;
}

/* Finds or adds a process. If there is no room, it is reported at once. */
INLINE struct process *process_of(int32_t pid)
{
    struct process *process = map_lookup_elem(&processes, &pid);
    if (process)
        return process;
    struct process blank;
    __builtin_memset(&blank, 0, sizeof blank);
    update_element(&processes, &pid, &blank, 0);
    process = map_lookup_elem(&processes, &pid);
    if (process && !timer_init(&process->timer, &processes, CLOCK_MONOTONIC) &&
        !timer_set_callback(&process->timer, report_lasting))
        return process;
    send(pid);
    return 0;
}

INLINE void report_if_it_lasts(struct process *process)
{
    int is_helper = monotonic_ns() < process->launch_ends_ns;
    process->report = is_helper ? DP_HELPER : DP_LASTING;
    timer_start(&process->timer, is_helper ? DP_HELPER_MS * MS : DP_LASTING_MS * MS, 0);
}

struct search {
    unsigned char text[TEXT_BYTES];
    uint32_t hash; /* of the word so far */
    uint32_t last; /* the hash of the last whole word */
    uint32_t app;  /* the hash of the first word that names an app */
    uint32_t is_interpreter;
};

/* Looks up the base name of each NUL-terminated word, hashed as by process_filter.name_hash.
 * The function is global, so that the verifier checks it once and not at each call. */
__attribute__((noinline)) int search_words(struct search *search, uint64_t size)
{
    if (!search)
        return 0;
    for (uint64_t at = 0; at < TEXT_BYTES && at < size; at++) {
        uint32_t byte = search->text[at];
        if (byte > '9') {
            search->hash = (search->hash ^ byte) * DP_HASH_PRIME;
        } else if (byte == '/') {
            search->hash = 0;
        } else if (!byte) {
            uint32_t hash = search->hash; /* Linux 6.1 takes no key from an argument's memory */
            uint32_t *kind = map_lookup_elem(&names, &hash);
            search->last = search->hash;
            search->hash = 0;
            if (kind) {
                search->is_interpreter |= *kind & DP_NAMES_INTERPRETER;
                if (*kind & DP_NAMES_APP) {
                    search->app = search->last;
                    break;
                }
            }
        }
    }
    return 0;
}

/* Flatpak and Snap start a program whose name is in no desktop entry. */
INLINE int is_packaged(const unsigned char *path)
{
    return path[0] == '/' &&
           ((path[1] == 'a' && path[2] == 'p' && path[3] == 'p' && path[4] == '/') ||
            (path[1] == 's' && path[2] == 'n' && path[3] == 'a' && path[4] == 'p'));
}

/* The hash of the app's name, or 0. It is that of the path given to exec, of the file behind any
 * links, or of an interpreter's script. Names, unlike inodes, outlast upgrades and remounts. */
INLINE uint32_t app_started(struct task_struct *task, struct linux_binprm *binary)
{
    struct search search = {};
    search_words(&search, read_kernel_string(search.text, TEXT_BYTES, binary->filename));
    if (search.app || is_packaged(search.text))
        return search.last;
    search.hash = 0;
    const void *name = binary->file->f_path.dentry->d_name.name;
    search_words(&search, read_kernel_string(search.text, TEXT_BYTES, name));
    if (search.app || !search.is_interpreter)
        return search.app;
    uint64_t start = task->mm->arg_start, size = task->mm->arg_end - start;
    for (uint64_t at = 0; at < MAX_ARGUMENT_BYTES && at < size && !search.app; at += TEXT_BYTES) {
        uint64_t last = (size - at < TEXT_BYTES ? size - at : TEXT_BYTES) - 1;
        asm volatile("" : "+r"(last)); /* keeps the mask, which Linux 6.1's verifier needs */
        uint64_t left = (last & (TEXT_BYTES - 1)) + 1;
        read_user(search.text, left, start + at);
        search_words(&search, left);
    }
    return search.app;
}

/* A refused start takes a token too, so a loop is not reported again until it has paused. */
INLINE int take_token(uint32_t uid, uint32_t name)
{
    uint64_t key = (uint64_t)uid << 32 | name, now = monotonic_ns();
    uint64_t *known = map_lookup_elem(&full_at, &key);
    uint64_t debt = known && *known > now ? *known - now : 0;
    uint64_t next = now + PERIOD_NS + (debt < BURST * PERIOD_NS ? debt : BURST * PERIOD_NS);
    update_element(&full_at, &key, &next, 0);
    return debt <= (BURST - 1) * PERIOD_NS;
}

SEC("tp_btf/sched_process_fork")
int dipecs_fork(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[1];
    if (task->pid != task->tgid || task->flags & DP_PF_KTHREAD)
        return 0;
    int32_t pid = visible_pid(task), parent_pid = visible_pid((struct task_struct *)arguments[0]);
    if (!pid)
        return 0;
    if (is_scoped()) {
        uint32_t yes = 1;
        if (!map_lookup_elem(&in_scope, &parent_pid)) {
            delete_element(&in_scope, &pid); /* the reader may have added a dying process */
            return 0;
        }
        update_element(&in_scope, &pid, &yes, 0);
    }
    delete_element(&followed, &pid);
    struct process *process = process_of(pid);
    if (!process)
        return 0;
    struct process *parent = map_lookup_elem(&processes, &parent_pid);
    if (parent) {
        process->launch_ends_ns = parent->launch_ends_ns;
        process->launch_name = parent->launch_name;
    }
    report_if_it_lasts(process);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int dipecs_exec(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[0];
    int32_t pid = visible_pid(task);
    if (!pid || (is_scoped() && !map_lookup_elem(&in_scope, &pid)))
        return 0;
    struct process *process = process_of(pid);
    if (!process)
        return 0;
    uint32_t name = app_started(task, (struct linux_binprm *)arguments[2]);
    uint64_t now = monotonic_ns();
    int is_own_helper = name == process->launch_name && now < process->launch_ends_ns;
    int is_launch = name && !is_own_helper && take_token(task->real_cred->uid.val, name);
    if (is_launch) {
        process->launch_name = name;
        process->launch_ends_ns = now + LAUNCH_NS;
    }
    int is_reported = is_launch || map_lookup_elem(&followed, &pid);
    process->is_uncounted = !is_reported;
    report_if_it_lasts(process);
    if (is_reported)
        send(pid);
    return 0;
}

/* A process ends with its last thread. Its leader may go long before, and does when another
 * thread calls exec. */
SEC("tp_btf/sched_process_exit")
int dipecs_exit(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[0];
    int32_t pid = task->signal->live.counter ? 0 : visible_pid(task);
    if (!pid)
        return 0;
    struct process *process = map_lookup_elem(&processes, &pid);
    uint32_t *short_lived = variable(DP_SHORT_LIVED);
    if (!delete_element(&followed, &pid))
        send(-pid);
    else if (process && process->is_uncounted && short_lived)
        __sync_fetch_and_add(short_lived, 1);
    delete_element(&processes, &pid);
    delete_element(&in_scope, &pid);
    return 0;
}
