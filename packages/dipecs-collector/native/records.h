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

enum dp_kind { DP_EXEC, DP_EXIT, DP_BINDER };

/* One entry of the ring. All but the first two fields are zero unless it is a Binder call. */
struct dp_record {
    uint32_t kind; /* enum dp_kind */
    int32_t pid;
    uint32_t uid;
    int32_t target_pid; /* 0 outside the PID namespace */
    uint32_t code, flags;
    uint64_t size;
};
