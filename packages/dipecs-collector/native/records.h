/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* What the BPF programs write. cffi reads this file too, so it has no #include. */

/* One thread. All but the first three fields are zero unless it leads its process. */
struct dp_task {
    uint64_t cpu_ns;
    int32_t pid; /* of the process */
    uint32_t is_leader;
    uint64_t start_ns, rss_pages;
    int32_t ppid;
    uint32_t uid, threads, flags, state, exit_state;
    char name[16];
};

/* The ring holds two kinds of record, told apart by their size. A process is an int32_t: the pid
 * with an enum dp_report, or for an exit the pid negated. A Binder call is this: */
struct dp_call {
    uint64_t size;
    int32_t pid;
    int32_t target_pid; /* 0 outside the PID namespace */
    uint32_t uid, code, is_oneway, is_to_context_manager;
};

/* Running totals of the records that found no room in the ring. */
struct dp_losses {
    uint64_t processes, calls;
};

enum { DP_RING_BYTES = 524288, DP_PF_KTHREAD = 0x00200000 };

/* Why a process is reported, unless it has only just called exec: it has lasted this long. */
enum dp_report { DP_HELPER = 0x10000000, DP_LASTING = 0x20000000 };
enum { DP_HELPER_MS = 100, DP_LASTING_MS = 2000 };

/* The maps of processes.bpf.c: indexes of its variables, what a name stands for, and sizes. */
enum { DP_IS_SCOPED, DP_SHORT_LIVED, DP_VARIABLES };
enum { DP_NAMES_APP = 1, DP_NAMES_INTERPRETER = 2 };
enum { DP_MAX_NAMES = 16384, DP_MAX_PIDS = 32768, DP_HASH_PRIME = 16777619 };
