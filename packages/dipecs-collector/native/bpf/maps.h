/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* The loader replaces both maps with those of ring.c, so that all programs share them. */

#define NUMBER(name, value) int(*name)[value]

struct {
    NUMBER(type, 27); /* BPF_MAP_TYPE_RINGBUF */
    NUMBER(max_entries, DP_RING_BYTES);
} ring SEC(".maps");

struct {
    NUMBER(type, 2); /* BPF_MAP_TYPE_ARRAY */
    NUMBER(max_entries, 1);
    uint32_t *key;
    struct dp_losses *value;
} losses SEC(".maps");

#define COUNT_LOSS(counter)                                                                        \
    do {                                                                                           \
        uint32_t key = 0;                                                                          \
        struct dp_losses *totals = map_lookup_elem(&losses, &key);                                 \
        if (totals)                                                                                \
            __sync_fetch_and_add(&totals->counter, 1);                                             \
    } while (0)
