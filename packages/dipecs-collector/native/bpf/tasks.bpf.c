/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
#include "kernel.h"

struct bpf_iter_meta { struct seq_file *seq; } RELOCATED;
struct bpf_iter__task { struct bpf_iter_meta *meta; struct task_struct *task; } RELOCATED;

/* Linux 6.2 changed the type of rss_stat. libbpf ignores a name's ___suffix. */
struct percpu_counter { int64_t count; } RELOCATED;
struct mm_struct { struct percpu_counter rss_stat[4]; } RELOCATED;
typedef struct { int64_t counter; } RELOCATED atomic64_t;
struct mm_rss_stat { atomic64_t count[4]; } RELOCATED;
struct mm_struct___old { struct mm_rss_stat rss_stat; } RELOCATED;

enum { FILE_PAGES = 0, ANON_PAGES = 1, SHMEM_PAGES = 3 };

/* A counter lags behind its per-CPU parts, and so may be below zero. */
INLINE uint64_t positive(int64_t count) { return count > 0 ? count : 0; }

INLINE uint64_t resident_pages(struct mm_struct *mm)
{
    struct mm_struct___old *old = (void *)mm;
    if (FIELD_EXISTS(old->rss_stat.count)) {
        /* Linux 6.1's verifier cannot follow an access into an array of a typedef. */
        int64_t count[4];
        probe_read_kernel(count, sizeof count, &old->rss_stat.count);
        return positive(count[FILE_PAGES]) + positive(count[ANON_PAGES]) +
               positive(count[SHMEM_PAGES]);
    }
    return positive(mm->rss_stat[FILE_PAGES].count) + positive(mm->rss_stat[ANON_PAGES].count) +
           positive(mm->rss_stat[SHMEM_PAGES].count);
}

SEC("iter/task")
int dipecs_tasks(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    struct dp_task record = {.pid = visible_pid(task), .cpu_ns = task->se.sum_exec_runtime};
    if (task->pid == task->tgid) {
        struct mm_struct *mm = task->mm;
        record.is_leader = 1;
        record.cpu_ns += task->signal->sum_sched_runtime; /* of threads that have ended */
        record.start_ns = task->start_boottime;
        record.ppid = visible_pid(task->real_parent);
        record.uid = task->real_cred->uid.val;
        record.threads = task->signal->nr_threads;
        record.flags = task->flags;
        record.state = task->__state;
        record.exit_state = task->exit_state;
        if (mm && !(record.flags & DP_PF_KTHREAD)) /* a kernel thread only borrows its mm */
            record.rss_pages = resident_pages(mm);
        __builtin_memcpy(record.name, task->comm, sizeof record.name);
    }
    seq_write(context->meta->seq, &record, sizeof record);
    return 0;
}
