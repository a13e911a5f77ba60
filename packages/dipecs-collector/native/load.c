/* Loading BPF objects. libbpf is opened for one load and closed again: the kernel keeps a program
 * for as long as its link has a descriptor. So neither libbpf's headers nor its memory are needed. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "native.h"

enum { COMMAND_MAP_CREATE = 0, COMMAND_ITER_CREATE = 33 };

int dp_bpf_create_map(uint32_t type, uint32_t key, uint32_t value, uint32_t count, uint32_t flags)
{
    uint32_t attributes[] = {type, key, value, count, flags};
    return (int)syscall(__NR_bpf, COMMAND_MAP_CREATE, attributes, sizeof attributes);
}

int dp_bpf_iterate(int link)
{
    uint32_t attributes[] = {(uint32_t)link, 0};
    int fd = (int)syscall(__NR_bpf, COMMAND_ITER_CREATE, attributes, sizeof attributes);
    return fd < 0 ? -errno : fd;
}

/* The part of libbpf 1.0's interface in use. Its calls set errno when they fail. */
#define LIBBPF_CALLS(X)                                                                            \
    X(void *, libbpf_set_print, (void *))                                                          \
    X(void *, bpf_object__open_mem, (const void *, size_t, const void *))                          \
    X(void *, bpf_object__find_map_by_name, (void *, const char *))                                \
    X(int, bpf_map__fd, (void *))                                                                  \
    X(int, bpf_map__reuse_fd, (void *, int))                                                       \
    X(int, bpf_map__set_initial_value, (void *, const void *, size_t))                             \
    X(int, bpf_object__load, (void *))                                                             \
    X(void *, bpf_object__next_program, (void *, void *))                                          \
    X(const char *, bpf_program__name, (void *))                                                   \
    X(int, bpf_program__set_autoload, (void *, bool))                                              \
    X(void *, bpf_object__find_program_by_name, (void *, const char *))                            \
    X(int, bpf_program__fd, (void *))                                                              \
    X(void *, bpf_program__attach, (void *))                                                       \
    X(int, bpf_link__fd, (void *))                                                                 \
    X(int, bpf_link__destroy, (void *))                                                            \
    X(void, bpf_object__close, (void *))

struct libbpf {
#define DECLARE(result, name, parameters) result(*name) parameters;
    LIBBPF_CALLS(DECLARE)
};

static char *log_at, *log_end;

static int log_warning(int level, const char *format, va_list arguments)
{
    if (level == 0) {
        int size = vsnprintf(log_at, (size_t)(log_end - log_at), format, arguments);
        log_at = size >= 0 && size < log_end - log_at ? log_at + size : log_end;
    }
    return 0;
}

static bool share_map(const struct libbpf *lib, void *object, const char *name, int fd)
{
    void *map = lib->bpf_object__find_map_by_name(object, name);
    return map && !lib->bpf_map__reuse_fd(map, fd);
}

static int close_all(const int *descriptors, int count, int error)
{
    while (count)
        close(descriptors[--count]);
    return -error;
}

static int load_and_attach(const struct libbpf *lib, void *object, uint32_t pid_namespace,
                           const struct dp_ring *ring, char **maps, int *links, int max_links)
{
    void *constants = lib->bpf_object__find_map_by_name(object, ".rodata");
    if (!constants ||
        lib->bpf_map__set_initial_value(constants, &pid_namespace, sizeof pid_namespace) ||
        (ring && !share_map(lib, object, "ring", ring->fd)) ||
        (ring && !share_map(lib, object, "losses", ring->losses_fd)) ||
        lib->bpf_object__load(object))
        return -errno;

    int count = 0;
    void *program = NULL;
    while (count < max_links && (program = lib->bpf_object__next_program(object, program))) {
        void *link = lib->bpf_program__attach(program);
        int fd = link ? fcntl(lib->bpf_link__fd(link), F_DUPFD_CLOEXEC, 0) : -1;
        int error = errno;
        lib->bpf_link__destroy(link);
        if (fd < 0)
            return close_all(links, count, error);
        links[count++] = fd;
    }
    for (; count < max_links && *maps; maps++) {
        void *map = lib->bpf_object__find_map_by_name(object, *maps);
        int fd = map ? fcntl(lib->bpf_map__fd(map), F_DUPFD_CLOEXEC, 0) : -1;
        if (fd < 0)
            return close_all(links, count, errno);
        links[count++] = fd;
    }
    return count;
}

static int load_named(const struct libbpf *lib, void *object, uint32_t pid_namespace,
                      const char *const *names, int *descriptors, int count)
{
    for (void *program = NULL; (program = lib->bpf_object__next_program(object, program));) {
        bool is_named = false;
        for (int at = 0; at < count; at++)
            is_named |= !strcmp(names[at], lib->bpf_program__name(program));
        lib->bpf_program__set_autoload(program, is_named);
    }
    int error = load_and_attach(lib, object, pid_namespace, NULL, (char *[]){NULL}, NULL, 0);
    for (int at = 0; !error && at < count; at++) {
        void *program = lib->bpf_object__find_program_by_name(object, names[at]);
        void *map = lib->bpf_object__find_map_by_name(object, names[at]);
        int fd = program ? lib->bpf_program__fd(program) : map ? lib->bpf_map__fd(map) : -1;
        if ((descriptors[at] = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
            for (error = -errno; at;)
                close(descriptors[--at]);
    }
    return error;
}

/* With `names` this is dp_bpf_load, and without them dp_bpf_attach. */
static int load_object(const char *bytes, size_t size, uint32_t pid_namespace,
                       const struct dp_ring *ring, char **maps, const char *const *names,
                       int *links, int max_links, char *log, size_t log_size)
{
    void *library = dlopen("libbpf.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return -ELIBACC;
#ifdef __GLIBC__
    /* libbpf copies the kernel's BTF, some 12 MB. glibc raises these two thresholds whenever a
     * large block is freed, and would then keep that much at the top of a thread's heap, where
     * malloc_trim does not reach. This holds them at their starting values. */
    mallopt(M_MMAP_THRESHOLD, 128 * 1024);
    mallopt(M_TRIM_THRESHOLD, 128 * 1024);
#endif
    struct libbpf lib;
    int result = 0;
#define RESOLVE(type, name, parameters)                                                            \
    if (!(lib.name = dlsym(library, #name)))                                                       \
        result = -ELIBACC;
    LIBBPF_CALLS(RESOLVE)

    if (!result) {
        log_at = log, log_end = log + log_size;
        void *printer = lib.libbpf_set_print(log_warning);
        void *object = lib.bpf_object__open_mem(bytes, size, NULL);
        result = !object ? -errno
                 : names ? load_named(&lib, object, pid_namespace, names, links, max_links)
                         : load_and_attach(&lib, object, pid_namespace, ring, maps, links, max_links);
        lib.bpf_object__close(object);
        lib.libbpf_set_print(printer);
    }
    dlclose(library);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    return result;
}

int dp_bpf_attach(const char *bytes, size_t size, uint32_t pid_namespace,
                  const struct dp_ring *ring, char **maps, int *links, int max_links, char *log,
                  size_t log_size)
{
    return load_object(bytes, size, pid_namespace, ring, maps, NULL, links, max_links, log,
                       log_size);
}

int dp_bpf_load(const char *bytes, size_t size, uint32_t pid_namespace, const char *const *names,
                int *descriptors, int count, char *log, size_t log_size)
{
    return load_object(bytes, size, pid_namespace, NULL, NULL, names, descriptors, count, log,
                       log_size);
}
