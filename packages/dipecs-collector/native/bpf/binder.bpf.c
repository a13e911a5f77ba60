/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
#include "kernel.h"
#include "maps.h"

struct binder_context { struct binder_node *binder_context_mgr_node; } RELOCATED;
struct binder_proc { struct task_struct *tsk; struct binder_context *context; } RELOCATED;
struct binder_transaction { struct binder_proc *to_proc; unsigned int code, flags; } RELOCATED;
struct binder_buffer {
    struct binder_transaction *transaction;
    struct binder_node *target_node;
    unsigned long data_size;
} RELOCATED;

enum { TF_ONE_WAY = 1, RING_BYTES_IN_USE = 0 };

/* The tracepoint named binder_transaction fires before the size is on record. This one follows it
 * in the same function, in the caller's thread, and still before the payload is copied. */
SEC("tp_btf/binder_transaction_alloc_buf")
int dipecs_binder(uint64_t *arguments)
{
    struct binder_buffer *buffer = (struct binder_buffer *)arguments[0];
    if (!buffer) /* never so, but the verifier cannot know that of a module's tracepoint */
        return 0;
    struct binder_transaction *transaction = buffer->transaction;
    struct binder_proc *target = transaction->to_proc;
    struct task_struct *caller = get_current_task_btf();
    uint64_t node, manager;
    probe_read_kernel(&node, sizeof node, &buffer->target_node);
    if (!node) /* a reply */
        return 0;
    probe_read_kernel(&manager, sizeof manager, &target->context->binder_context_mgr_node);

    struct dp_call call = {
        .size = buffer->data_size,
        .pid = visible_pid(caller),
        .target_pid = visible_pid(target->tsk),
        .uid = caller->real_cred->uid.val,
        .code = transaction->code,
        .is_oneway = transaction->flags & TF_ONE_WAY,
        .is_to_context_manager = node == manager,
    };
    /* Calls get a quarter of the ring, so that a flood of them never costs an exec or an exit. */
    if (call.pid && (ringbuf_query(&ring, RING_BYTES_IN_USE) > DP_RING_BYTES / 4 ||
                     ringbuf_output(&ring, &call, sizeof call, 0)))
        COUNT_LOSS(calls);
    return 0;
}
