/* Feeds bytes to the extension's parsers; an input's first byte says to which. With -DFUZZING it is
 * a libFuzzer target. Otherwise it answers each input on stdin (a 32-bit length, then the bytes)
 * with one line of JSON. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "native.h"

#ifdef FUZZING
#define SAY(...) ((void)snprintf(NULL, 0, __VA_ARGS__))
#else
#define SAY printf
#endif

static void say_process(const struct dp_process *p)
{
    SAY("[%d,%d,%u,%u,%u,%u,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",\"", p->pid, p->ppid, p->uid,
        p->threads, p->state, p->is_kernel_thread, p->start_ticks, p->rss_kb, p->cpu_ms);
    for (const char *at = p->name; *at; at++)
        SAY("%02x", (uint8_t)*at);
    SAY("\"]");
}

static void stat_text(const char *data, size_t size)
{
    struct dp_process process;
    if (dp_parse_stat(data, size, &process))
        say_process(&process);
    else
        SAY("null");
}

static void status_text(const char *data, size_t size)
{
    uint32_t uid;
    if (dp_parse_uid(data, size, &uid))
        SAY("%u", uid);
    else
        SAY("null");
}

/* The first byte says how many 8-byte slots before the ring's end the records begin. */
static void ring_records(const char *data, size_t size)
{
    static uint8_t memory[DP_RING_BYTES + 4096];
    static struct dp_batch batch;
    size_t length = size ? (size - 1) % DP_RING_BYTES & ~(size_t)7 : 0;
    unsigned long consumer = size ? -8ul * (uint8_t)data[0] : 0, producer = consumer + length;
    for (size_t i = 0; i < length; i++)
        memory[(consumer + i) % DP_RING_BYTES] = (uint8_t)data[1 + i];
    memcpy(memory + DP_RING_BYTES, memory, 4096);

    struct dp_ring ring = {.consumer = &consumer, .producer = &producer, .data = memory};
    unsigned malformed = 0;
    SAY("{\"records\":[");
    for (bool has_more = true; has_more; malformed += batch.malformed) {
        has_more = dp_ring_drain(&ring, &batch);
        for (uint32_t i = 0; i < batch.process_count; i++)
            SAY("%d,", batch.processes[i]);
        for (uint32_t i = 0; i < batch.call_count; i++)
            SAY("[%u],", batch.calls[i].code);
    }
    SAY("null],\"malformed\":%u,\"unread\":%lu}", malformed, producer - consumer);
}

/* Two passes of the task iterator. The first byte is the number of records in the first. */
static void task_records(const char *data, size_t size)
{
    int root = open("/", O_RDONLY);
    struct dp_scanner *scanner = dp_scanner_new(root, false, 0, 0);
    size_t first = size ? (size--, (uint8_t)*data++ * sizeof(struct dp_task)) : 0;
    size_t cuts[] = {0, first < size ? first : size, size};
    for (int pass = 0; pass < 2; pass++) {
        int fd = memfd_create("tasks", 0);
        if (pwrite(fd, data + cuts[pass], cuts[pass + 1] - cuts[pass], 0) < 0)
            abort();
        long count = dp_scan_tasks(scanner, fd);
        SAY(pass ? ",[" : "[[");
        for (long i = 0; i < count; i++) {
            SAY("%s[%d,", i ? "," : "", dp_changes(scanner)[i].change);
            say_process(&dp_changes(scanner)[i]);
            SAY("]");
        }
        SAY(pass ? "]]" : "]");
        close(fd);
    }
    dp_scanner_free(scanner);
    close(root);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const parsers[])(const char *, size_t) = {stat_text, status_text, ring_records,
                                                            task_records};
    if (size)
        parsers[data[0] % 4]((const char *)data + 1, size - 1);
    return 0;
}

#ifndef FUZZING
int main(void)
{
    for (uint32_t size; fread(&size, sizeof size, 1, stdin);) {
        uint8_t *data = malloc(size); /* exactly, so that one byte too far is caught */
        LLVMFuzzerTestOneInput(data, fread(data, 1, size, stdin));
        free(data);
        puts("");
        fflush(stdout);
    }
}
#endif
