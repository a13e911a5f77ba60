/* What Python sees. cffi reads this file as it stands, so it has no #include. */

enum dp_change { DP_APPEARED, DP_CHANGED, DP_EXITED };

struct dp_process {
    uint64_t start_ticks, rss_kb, cpu_ms;
    int32_t pid, ppid;
    uint32_t uid, threads;
    uint8_t change; /* enum dp_change */
    uint8_t state;  /* the letter in /proc/PID/stat */
    uint8_t is_kernel_thread;
    char name[64];
};

/* Neither parser needs a terminating NUL. Both return false for malformed text. */
bool dp_parse_stat(const char *text, size_t size, struct dp_process *out);
bool dp_parse_uid(const char *text, size_t size, uint32_t *out);

/* Reads one process from the folder `root`. Returns 0, -ESRCH if there is no such process to be
 * seen, or another negative errno if this process is short of memory or descriptors. */
int dp_read_process(int root, int32_t pid, struct dp_process *out);

/* A scanner remembers the last scan. `is_live` says that `root` is the procfs of the caller's PID
 * namespace. It keeps up to `max_kept` descriptors open, none numbered below `lowest_kept`. */
struct dp_scanner;
struct dp_scanner *dp_scanner_new(int root, bool is_live, int max_kept, int lowest_kept);
void dp_scanner_free(struct dp_scanner *scanner);

/* Both return the number of changes, or a negative errno and leave the last scan standing.
 * dp_scan_tasks reads the task iterator's records from `fd`, to the end. */
long dp_scan_proc(struct dp_scanner *scanner);
long dp_scan_tasks(struct dp_scanner *scanner, int fd);
const struct dp_process *dp_changes(const struct dp_scanner *scanner);

/* A ring buffer and the counters of its losses, both mapped from the kernel. */
struct dp_ring {
    int fd, losses_fd;
    unsigned long *consumer, *producer;
    uint8_t *data;
    struct dp_losses *losses;
};
int dp_ring_open(struct dp_ring *ring);
void dp_ring_close(struct dp_ring *ring);

struct dp_batch {
    uint32_t process_count, call_count, malformed;
    int32_t processes[4096];
    struct dp_call calls[256];
};
/* Fills `batch` from the ring. Returns true if it stopped because the batch was full. */
bool dp_ring_drain(struct dp_ring *ring, struct dp_batch *batch);

/* Loads a BPF object with libbpf and attaches its programs, which run for as long as the
 * descriptors in `links` stay open. After theirs come those of `maps`, a list of names that ends
 * with NULL. Returns the number of descriptors or a negative errno: -ELIBACC without libbpf.
 * `ring` may be NULL. libbpf's warnings go to `log`. One thread at a time. */
int dp_bpf_attach(const char *object, size_t size, uint32_t pid_namespace,
                  const struct dp_ring *ring, char **maps, int *links, int max_links, char *log,
                  size_t log_size);

/* Like dp_bpf_attach, but loads only the named programs, and attaches none. Gives a descriptor for
 * each named program or map. Returns 0 or a negative errno. */
int dp_bpf_load(const char *object, size_t size, uint32_t pid_namespace, const char *const *names,
                int *descriptors, int count, char *log, size_t log_size);

/* Attaches a loaded tp_btf program. Returns its link's descriptor or a negative errno. */
int dp_bpf_link(int program);

/* Both return 0 or a negative errno. A NULL `value` deletes the key. dp_map_read takes up to
 * `count` entries of a hash map from `bucket` on and updates both; -ENOENT marks the last batch. */
int dp_map_set(int map, const char *key, const char *value);
/* Copies out a value. Returns 0 or a negative errno. */
int dp_map_get(int map, const char *key, char *value);
int dp_map_read(int map, uint32_t *bucket, char *keys, char *values, uint32_t *count);

/* Starts one pass of an iterator. Returns a descriptor or a negative errno. */
int dp_bpf_iterate(int link);
