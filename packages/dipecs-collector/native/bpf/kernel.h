/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* The little of the kernel that the programs use. libbpf finds each field's real offset by name. */

typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#include "../records.h"

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define RELOCATED __attribute__((preserve_access_index))
#define FIELD_EXISTS(field) __builtin_preserve_field_info(field, 2)
#define FIELD_OFFSET(field) __builtin_preserve_field_info(field, 0)
#define TYPE_SIZE(type) __builtin_preserve_type_info(*(type *)0, 1)

/* Only a GPL-compatible program may read kernel structures. */
char licence[] SEC("license") = "GPL";

/* Helpers go by their numbers in linux/bpf.h. */
static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const probe_read_kernel)(void *to, uint32_t size, const void *from) = (void *)113;
static long (*const seq_write)(void *seq, const void *data, uint32_t size) = (void *)127;
static long (*const ringbuf_output)(void *ring, void *data, uint64_t size, uint64_t flags) =
    (void *)130;
static uint64_t (*const ringbuf_query)(void *ring, uint64_t what) = (void *)134;
static struct task_struct *(*const get_current_task_btf)(void) = (void *)158;

typedef struct { int counter; } RELOCATED atomic_t;
typedef struct { uint32_t val; } RELOCATED kuid_t;
struct cred { kuid_t uid; } RELOCATED;
struct ns_common { unsigned int inum; } RELOCATED;
struct pid_namespace { struct ns_common ns; } RELOCATED;
struct upid { int nr; struct pid_namespace *ns; } RELOCATED;
struct pid { unsigned int level; struct upid numbers[1]; } RELOCATED;
struct sched_entity { uint64_t sum_exec_runtime; } RELOCATED;
struct signal_struct { atomic_t live; int nr_threads; uint64_t sum_sched_runtime; } RELOCATED;

struct task_struct {
    unsigned int __state, flags;
    int exit_state, pid, tgid;
    uint64_t start_boottime;
    char comm[16];
    struct sched_entity se;
    struct mm_struct *mm;
    struct task_struct *real_parent, *group_leader;
    struct pid *thread_pid;
    const struct cred *real_cred;
    struct signal_struct *signal;
} RELOCATED;

enum { INITIAL_PID_NAMESPACE = 0xEFFFFFFC, MAX_PID_NS_LEVEL = 32 };

/* The inode number of the reader's PID namespace, which the loader fills in. */
const volatile uint32_t pid_namespace = 0;

/* The pid of the task's process as the reader knows it, or 0 if it is outside that namespace. */
INLINE int32_t visible_pid(struct task_struct *task)
{
    if (pid_namespace == INITIAL_PID_NAMESPACE)
        return task->tgid;
    struct pid *pid = task->group_leader->thread_pid;
    unsigned int deepest = pid->level;
    /* The verifier lets no program index an array of open length, so the address is worked out. */
    uint64_t numbers;
    probe_read_kernel(&numbers, sizeof numbers, &task->group_leader->thread_pid);
    numbers += FIELD_OFFSET(pid->numbers);
#pragma unroll /* Linux 6.1 refuses a loop whose last block falls through to its first */
    for (unsigned int level = 1; level <= MAX_PID_NS_LEVEL; level++) {
        if (level > deepest)
            break;
        struct upid *number = (void *)(numbers + level * TYPE_SIZE(struct upid));
        struct pid_namespace *namespace;
        uint32_t inode;
        int32_t nr;
        probe_read_kernel(&namespace, sizeof namespace, &number->ns);
        probe_read_kernel(&inode, sizeof inode, &namespace->ns.inum);
        if (inode == pid_namespace) {
            probe_read_kernel(&nr, sizeof nr, &number->nr);
            return nr;
        }
    }
    return 0;
}
