/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
#include "kernel.h"
#include "maps.h"

INLINE void send(int32_t record)
{
    if (record && ringbuf_output(&ring, &record, sizeof record, 0))
        COUNT_LOSS(processes);
}

SEC("tp_btf/sched_process_exec")
int dipecs_exec(uint64_t *arguments)
{
    send(visible_pid((struct task_struct *)arguments[0]));
    return 0;
}

/* A process ends with its last thread. Its leader may go long before, and does when another
 * thread calls exec. */
SEC("tp_btf/sched_process_exit")
int dipecs_exit(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[0];
    if (task->signal->live.counter == 0)
        send(-visible_pid(task));
    return 0;
}
