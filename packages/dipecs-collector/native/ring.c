/* The consumer's side of a BPF ring buffer (Documentation/bpf/ringbuf.rst in the kernel). */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "native.h"

enum { MAP_TYPE_ARRAY = 2, MAP_TYPE_RINGBUF = 27, MAP_MMAPABLE = 1 << 10, HEADER_BYTES = 8 };
#define RECORD_BUSY (1u << 31)
#define RECORD_DISCARDED (1u << 30)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* The producer's page, then the data. The kernel offers the data twice in a row, so that no record
 * wraps. All of that would count as resident, and one page of the repeat holds any of ours. */
static size_t producer_bytes(void) { return DP_RING_BYTES + 2 * page_bytes(); }

static void *map_shared(int fd, size_t size, int protection, size_t offset)
{
    void *address = mmap(NULL, size, protection, MAP_SHARED, fd, (off_t)offset);
    return address == MAP_FAILED ? NULL : address;
}

int dp_ring_open(struct dp_ring *ring)
{
    size_t page = page_bytes(), counters = sizeof *ring->losses;
    *ring = (struct dp_ring){.fd = -1, .losses_fd = -1};
    if ((ring->fd = dp_bpf_create_map(MAP_TYPE_RINGBUF, 0, 0, DP_RING_BYTES, 0)) < 0 ||
        (ring->losses_fd = dp_bpf_create_map(MAP_TYPE_ARRAY, 4, counters, 1, MAP_MMAPABLE)) < 0 ||
        !(ring->consumer = map_shared(ring->fd, page, PROT_READ | PROT_WRITE, 0)) ||
        !(ring->producer = map_shared(ring->fd, producer_bytes(), PROT_READ, page)) ||
        !(ring->losses = map_shared(ring->losses_fd, page, PROT_READ, 0))) {
        int error = errno;
        dp_ring_close(ring);
        return -error;
    }
    ring->data = (uint8_t *)ring->producer + page;
    return 0;
}

void dp_ring_close(struct dp_ring *ring)
{
    if (ring->consumer)
        munmap(ring->consumer, page_bytes());
    if (ring->producer)
        munmap(ring->producer, producer_bytes());
    if (ring->losses)
        munmap(ring->losses, page_bytes());
    if (ring->fd >= 0)
        close(ring->fd);
    if (ring->losses_fd >= 0)
        close(ring->losses_fd);
    *ring = (struct dp_ring){.fd = -1, .losses_fd = -1};
}

bool dp_ring_drain(struct dp_ring *ring, struct dp_batch *batch)
{
    unsigned long at = *ring->consumer;
    unsigned long end = __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
    bool is_full = false;
    batch->process_count = batch->call_count = batch->malformed = 0;
    while (at != end && !is_full) {
        const uint8_t *record = ring->data + at % DP_RING_BYTES;
        uint32_t header = __atomic_load_n((const uint32_t *)record, __ATOMIC_ACQUIRE);
        if (header & RECORD_BUSY)
            break;
        uint32_t size = header & ~RECORD_DISCARDED;
        unsigned long step = (size + HEADER_BYTES + 7) & ~7u;
        if (step > end - at) {
            batch->malformed++;
            at = end;
            break;
        }
        at += step;
        if (header & RECORD_DISCARDED)
            continue;
        if (size == sizeof *batch->processes)
            memcpy(&batch->processes[batch->process_count++], record + HEADER_BYTES, size);
        else if (size == sizeof *batch->calls)
            memcpy(&batch->calls[batch->call_count++], record + HEADER_BYTES, size);
        else
            batch->malformed++;
        is_full = batch->process_count == LENGTH(batch->processes) ||
                  batch->call_count == LENGTH(batch->calls);
    }
    /* The kernel wakes a reader only for the record at this position, so the store must be seen
     * before the caller polls. */
    __atomic_store_n(ring->consumer, at, __ATOMIC_SEQ_CST);
    return is_full;
}
