/* What the C files share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "records.h"

#include "api.h"

uint64_t dp_pages_to_kb(uint64_t pages);
uint64_t dp_ticks_to_ms(uint64_t ticks);
uint64_t dp_ns_to_ticks(uint64_t ns);
bool dp_parse_number(const char *text, const char *end, uint64_t max, uint64_t *out);
int dp_open_file(int root, int32_t pid, const char *name);
int dp_bpf_create_map(uint32_t type, uint32_t key, uint32_t value, uint32_t count, uint32_t flags);
