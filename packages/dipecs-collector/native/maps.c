/* The bpf(2) commands for programs and maps that are loaded already. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "native.h"

enum { MAP_LOOKUP = 1, MAP_UPDATE = 2, MAP_DELETE = 3, MAP_LOOKUP_BATCH = 24 };
enum { RAW_TRACEPOINT_OPEN = 17 };

static int bpf_command(int command, void *attributes, size_t size)
{
    int result = (int)syscall(__NR_bpf, command, attributes, size);
    return result < 0 ? -errno : result;
}

int dp_bpf_link(int program)
{
    struct { uint64_t name; uint32_t program, padding; } attributes = {0, (uint32_t)program, 0};
    return bpf_command(RAW_TRACEPOINT_OPEN, &attributes, sizeof attributes);
}

static int on_element(int command, int map, const char *key, const char *value)
{
    struct { uint32_t map, padding; uint64_t key, value; } attributes = {
        (uint32_t)map, 0, (uintptr_t)key, (uintptr_t)value};
    return bpf_command(command, &attributes, sizeof attributes);
}

int dp_map_set(int map, const char *key, const char *value)
{
    return on_element(value ? MAP_UPDATE : MAP_DELETE, map, key, value);
}

int dp_map_get(int map, const char *key, char *value)
{
    return on_element(MAP_LOOKUP, map, key, value);
}

int dp_map_read(int map, uint32_t *bucket, char *keys, char *values, uint32_t *count)
{
    struct { uint64_t from, next, keys, values; uint32_t count, map; } attributes = {
        (uintptr_t)bucket, (uintptr_t)bucket, (uintptr_t)keys, (uintptr_t)values, *count,
        (uint32_t)map};
    int result = bpf_command(MAP_LOOKUP_BATCH, &attributes, sizeof attributes);
    *count = attributes.count;
    return result;
}
