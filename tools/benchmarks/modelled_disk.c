/* A read-only loop device that takes as long as a slower disk would.
 *
 *   modelled_disk IMAGE [BYTES_PER_SEC REQUEST_SECS SEEK_SECS STROKE_SECS]
 *
 * The device reads a FUSE file, which one thread serves from IMAGE. With no figures it reads IMAGE
 * directly. The program prints the device's name, and answers each line of input with its busy
 * seconds and seeks so far. When the input ends and the device is unmounted, it removes the device.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/loop.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) ({ long result = (call); if (result < 0) err(1, "%s", #call); result; })

static double bytes_per_sec, request_secs, seek_secs, stroke_secs;
static _Atomic uint64_t busy_ns, seeks;
static uint64_t size;
static const char *image;
static int fuse;

static uint64_t cost_ns(uint64_t offset, uint64_t length)
{
    static uint64_t head;
    double secs = request_secs + length / bytes_per_sec, gap = (double)offset - head;
    if (gap != 0) {
        double seek = seek_secs + stroke_secs * sqrt(fabs(gap) / size);
        /* A short gap passes under the head sooner than a seek would end. */
        int is_skip = gap > 0 && gap / bytes_per_sec < seek;
        secs += is_skip ? gap / bytes_per_sec : seek;
        seeks += !is_skip;
    }
    head = offset + length;
    return secs * 1e9;
}

static void reply(uint64_t unique, int error, const void *body, size_t length)
{
    struct fuse_out_header out = {sizeof out + length, -error, unique};
    struct iovec parts[] = {{&out, sizeof out}, {(void *)body, length}};
    if (writev(fuse, parts, 2) < 0 && errno != ENOENT)
        err(1, "reply");
}

static void serve_read(uint64_t unique, const struct fuse_read_in *in)
{
    uint64_t offset = in->offset < size ? in->offset : size;
    uint64_t length = in->size < size - offset ? in->size : size - offset;
    uint64_t cost = cost_ns(offset, length);
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    due.tv_sec += (due.tv_nsec + cost) / 1000000000;
    due.tv_nsec = (due.tv_nsec + cost) % 1000000000;
    /* The real disk works during the modelled time, not after it. */
    madvise((void *)(image + (offset & ~4095UL)), length, MADV_POPULATE_READ);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    busy_ns += cost;
    reply(unique, 0, image + offset, length);
}

static void *serve(void *unused)
{
    static uint64_t request[FUSE_MIN_READ_BUFFER];
    const struct fuse_in_header *in = (void *)request;
    /* A disk does not wait for a processor. */
    prctl(PR_SET_TIMERSLACK, 1);
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1});
    while (read(fuse, request, sizeof request) > 0) {
        if (in->opcode == FUSE_READ) {
            serve_read(in->unique, (void *)(in + 1));
        } else if (in->opcode == FUSE_INIT) {
            struct fuse_init_out out = {
                .major = 7, .minor = 31, .flags = FUSE_MAX_PAGES, .max_write = 4096, .max_pages = 256};
            reply(in->unique, 0, &out, sizeof out);
        } else if (in->opcode == FUSE_GETATTR) {
            struct fuse_attr_out out = {
                .attr_valid = 1 << 30,
                .attr = {.ino = 1, .size = size, .mode = S_IFREG | 0400, .nlink = 1}};
            reply(in->unique, 0, &out, sizeof out);
        } else if (in->opcode == FUSE_OPEN) {
            struct fuse_open_out out = {.open_flags = FOPEN_DIRECT_IO};
            reply(in->unique, 0, &out, sizeof out);
        } else if (in->opcode != FUSE_FORGET && in->opcode != FUSE_INTERRUPT) {
            reply(in->unique, ENOSYS, NULL, 0);
        }
    }
    return unused;
}

/* The mount is attached nowhere, so it ends with the file's last user. */
static int open_modelled(int backing)
{
    char text[32];
    pthread_t server;
    size = CHECK(lseek(backing, 0, SEEK_END));
    image = (void *)CHECK((long)mmap(NULL, size, PROT_READ, MAP_SHARED, backing, 0));
    fuse = CHECK(open("/dev/fuse", O_RDWR));
    int context = CHECK(fsopen("fuse", 0));
    snprintf(text, sizeof text, "%d", fuse);
    const char *options[][2] = {
        {"fd", text}, {"rootmode", "100000"}, {"user_id", "0"}, {"group_id", "0"}};
    for (int i = 0; i < 4; i++)
        CHECK(fsconfig(context, FSCONFIG_SET_STRING, options[i][0], options[i][1], 0));
    CHECK(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
    if ((errno = pthread_create(&server, NULL, serve, NULL)))
        err(1, "pthread_create");
    int root = CHECK(fsmount(context, 0, MOUNT_ATTR_RDONLY));
    snprintf(text, sizeof text, "/proc/self/fd/%d", root);
    int file = CHECK(open(text, O_RDONLY | O_DIRECT));
    close(root);
    close(context);
    return file;
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 6)
        errx(2, "usage: IMAGE [BYTES_PER_SEC REQUEST_SECS SEEK_SECS STROKE_SECS]");
    signal(SIGPIPE, SIG_IGN);
    int file = CHECK(open(argv[1], O_RDONLY));
    if (argc == 6) {
        bytes_per_sec = atof(argv[2]), request_secs = atof(argv[3]);
        seek_secs = atof(argv[4]), stroke_secs = atof(argv[5]);
        file = open_modelled(file);
    }
    /* A device of its own, as queue settings outlast the file that is attached. */
    char name[32];
    int control = CHECK(open("/dev/loop-control", O_RDWR)), number = 1000 + getpid() % 1000000;
    CHECK(ioctl(control, LOOP_CTL_ADD, number));
    snprintf(name, sizeof name, "/dev/loop%d", number);
    int loop = CHECK(open(name, O_RDONLY));
    struct loop_config config = {
        .fd = file,
        .block_size = 4096,
        .info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    CHECK(ioctl(loop, LOOP_CONFIGURE, &config));
    close(file);
    dprintf(1, "%s\n", name);
    for (int c; (c = getchar()) != EOF;)
        if (c == '\n')
            dprintf(1, "%.6f %lu\n", busy_ns / 1e9, (unsigned long)seeks);
    close(loop);
    while (ioctl(control, LOOP_CTL_REMOVE, number) < 0 && errno == EBUSY)
        usleep(20000);
    return 0;
}
