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
