/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Collects the files, ranges and paths that the processes of a recorded launch use. Nothing here
 * wakes the reader. profiling/trace.py has the layouts of the maps too. */
#include "kernel.h"

#define NUMBER(name, value) int(*name)[value]
#define MAP(name, kind, entries, flags, key_type, value_type)                                      \
    struct {                                                                                       \
        NUMBER(type, kind);                                                                        \
        NUMBER(max_entries, entries);                                                              \
        NUMBER(map_flags, flags);                                                                  \
        key_type *key;                                                                             \
        value_type *value;                                                                         \
    } name SEC(".maps")
#define READ(field)                                                                                \
    ({                                                                                             \
        __typeof__(field) value_;                                                                  \
        probe_read_kernel(&value_, sizeof value_, &(field));                                       \
        value_;                                                                                    \
    })

static long (*const put)(void *map, const void *key, const void *value, uint64_t how) = (void *)2;
static long (*const erase)(void *map, const void *key) = (void *)3;
static uint64_t (*const monotonic_ns)(void) = (void *)5;
static long (*const copy_user_string)(void *to, uint32_t size, const void *from) = (void *)114;
static long (*const copy_kernel_string)(void *to, uint32_t size, const void *from) = (void *)115;
static uint64_t (*const boottime_ns)(void) = (void *)125;

struct hlist_node { struct hlist_node *next; } RELOCATED;
struct hlist_head { struct hlist_node *first; } RELOCATED;
struct super_block { uint32_t s_dev; } RELOCATED;
struct inode {
    unsigned short i_mode;
    unsigned long i_ino;
    int64_t i_size;
    struct hlist_head i_dentry;
} RELOCATED;
struct qstr { const unsigned char *name; } RELOCATED;
struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
    struct super_block *d_sb;
    struct hlist_node d_alias;
} RELOCATED;
struct dentry___old { union { struct hlist_node d_alias; } d_u; } RELOCATED;
struct path { struct dentry *dentry; } RELOCATED;
struct file { struct path f_path; struct inode *f_inode; } RELOCATED;
struct address_space { struct inode *host; } RELOCATED;
struct folio { struct address_space *mapping; } RELOCATED;
struct page { struct address_space *mapping; } RELOCATED;
struct fdtable { struct file **fd; } RELOCATED;
struct files_struct { struct fdtable *fdt; } RELOCATED;
struct fs_struct { struct path pwd; } RELOCATED;
struct mnt_namespace { struct ns_common ns; } RELOCATED;
struct nsproxy { struct mnt_namespace *mnt_ns; } RELOCATED;
struct cred___files { kuid_t fsuid; } RELOCATED;
struct task_struct___files {
    struct files_struct *files;
    struct fs_struct *fs;
    struct nsproxy *nsproxy;
} RELOCATED;
struct pt_regs___x86 { unsigned long di, si, orig_ax; } RELOCATED;
struct pt_regs___arm { uint64_t regs[2], orig_x0; int32_t syscallno; } RELOCATED;

enum { HASH = 1, PER_CPU_ARRAY = 6, LRU_HASH = 9, NO_PREALLOC = 1, IF_NEW = 1 };
enum { S_IFMT = 0170000, S_IFREG = 0100000, AT_FDCWD = -100, ENOENT = 2, EINVAL = 22 };
enum { TEXT_BYTES = 320, NAME_BYTES = 256, MAX_DEPTH = 24, LINEAGE = 6 };
/* A chunk is 1 MiB of a file, with one bit for each 16 KiB. */
enum { CHUNK_SHIFT = 20, BIT_SHIFT = 14, CHUNKS_PER_CALL = 64 };
enum { MAX_PATHS = 8192, MAX_CHUNKS = 8192 };
#define YOUNG_NS 4000000000ull

enum kind { FILE, FOLDER, PROBE };
enum caller { ON_LOAD, ON_READ, ON_MAP, ON_FAULT, ON_SYSCALL, CALLERS };

struct launch { uint32_t uid, page_shift, paths, chunks, lost; };
struct member { uint32_t launch, only_children; };
/* `part` is a path's kind or a chunk's number. In `early`, `launch` is a pid. */
struct key { uint32_t launch, part; uint64_t id; };
struct chunk { uint64_t time_ns, bits; };
/* `text` holds strings that end in NUL: the path that a probe passed, or else an empty one; then,
 * unless that is absolute, the names from a dentry up to the root of the file system `device`. */
struct use {
    uint64_t time_ns;
    uint32_t device, mount_namespace, uid, size;
    int32_t lineage[LINEAGE]; /* the process, and in `early` its ancestors too */
    char text[TEXT_BYTES];
};
struct draft { struct use use; char overrun[NAME_BYTES]; };

MAP(launches, HASH, 256, NO_PREALLOC, uint32_t, struct launch);
MAP(members, LRU_HASH, 2048, 0, int32_t, struct member);
MAP(paths, HASH, 4 * MAX_PATHS, NO_PREALLOC, struct key, struct use);
MAP(chunks, HASH, 4 * MAX_CHUNKS, NO_PREALLOC, struct key, struct chunk);
/* The latest files that new processes loaded, from before anyone knew them to be launches. */
MAP(early, LRU_HASH, 1024, 0, struct key, struct use);
MAP(drafts, PER_CPU_ARRAY, CALLERS, 0, uint32_t, struct draft);

static __attribute__((noinline)) int32_t pid_of(struct task_struct *task)
{
    return visible_pid(task);
}

/* The user whose rights apply, so that what a setuid helper reads is not its caller's. */
INLINE uint32_t current_uid(void)
{
    return ((struct cred___files *)get_current_task_btf()->real_cred)->fsuid.val;
}

/* The recorded launch that the current task is part of, whose number goes into `key`. */
INLINE struct launch *current_launch(struct key *key)
{
    int32_t pid = pid_of(get_current_task_btf());
    struct member *member = map_lookup_elem(&members, &pid);
    if (!member || member->only_children)
        return 0;
    key->launch = member->launch;
    struct launch *launch = map_lookup_elem(&launches, &key->launch);
    return launch && launch->uid == current_uid() ? launch : 0;
}

INLINE struct use *new_use(uint32_t caller)
{
    struct use *use = map_lookup_elem(&drafts, &caller);
    if (use) {
        __builtin_memset(use, 0, sizeof *use);
        use->time_ns = monotonic_ns();
        use->uid = current_uid();
        use->size = 1;
        use->lineage[0] = pid_of(get_current_task_btf());
    }
    return use;
}

/* Returns 0 if the path does not fit. */
static __attribute__((noinline)) int add_names(struct use *use, struct dentry *dentry)
{
    struct super_block *disk = READ(dentry->d_sb);
    use->device = READ(disk->s_dev);
#pragma unroll
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        struct dentry *parent = READ(dentry->d_parent);
        uint64_t size = *(volatile uint32_t *)&use->size;
        asm volatile("" : "+r"(size));
        if (size > TEXT_BYTES)
            return 0;
        if (parent == dentry)
            return 1;
        use->size += copy_kernel_string(use->text + size, NAME_BYTES, READ(dentry->d_name.name));
        dentry = parent;
    }
    return 0;
}

INLINE struct dentry *first_name(struct inode *inode)
{
    char *alias = (char *)READ(inode->i_dentry.first);
    struct dentry___old *old = 0;
    if (!alias)
        return 0;
    if (FIELD_EXISTS(old->d_u.d_alias))
        return (void *)(alias - FIELD_OFFSET(old->d_u.d_alias));
    return (void *)(alias - FIELD_OFFSET(((struct dentry *)0)->d_alias));
}

INLINE int is_regular(struct inode *inode) { return (READ(inode->i_mode) & S_IFMT) == S_IFREG; }

/* An address alone may be reused, and a number alone is not unique on Btrfs. */
INLINE uint64_t id_of(struct inode *inode) { return (uint64_t)inode + (READ(inode->i_ino) << 40); }

INLINE void add_path(struct launch *launch, struct key *key, struct use *use, int fits)
{
    if (fits && launch->paths < MAX_PATHS && !put(&paths, key, use, IF_NEW))
        launch->paths++;
    else if (fits && !map_lookup_elem(&paths, key))
        launch->lost = 1;
}

INLINE void note_inode(struct launch *launch, struct key *key, struct inode *inode,
                       struct dentry *dentry, uint32_t caller)
{
    key->id = id_of(inode);
    if (map_lookup_elem(&paths, key))
        return;
    struct use *use = new_use(caller);
    if (use && (dentry || (dentry = first_name(inode))))
        add_path(launch, key, use, add_names(use, dentry));
}

static __attribute__((noinline)) void note_chunk(struct launch *launch, struct key *key,
                                                 uint64_t bits)
{
    struct chunk *known = map_lookup_elem(&chunks, key);
    if (!known) {
        struct chunk chunk = {monotonic_ns(), bits};
        if (launch->chunks < MAX_CHUNKS && !put(&chunks, key, &chunk, IF_NEW)) {
            launch->chunks++;
            return;
        }
        known = map_lookup_elem(&chunks, key); /* another thread may have come first */
    }
    if (known)
        known->bits |= bits;
    else
        launch->lost = 1;
}

INLINE int note_pages(uint64_t *arguments, uint64_t last_page, uint32_t caller)
{
    struct key key = {.part = FILE};
    struct launch *launch = current_launch(&key);
    if (!launch)
        return 0;
    struct inode *inode = READ(((struct address_space *)arguments[0])->host);
    if (!is_regular(inode))
        return 0;
    note_inode(launch, &key, inode, 0, caller);
    uint64_t start = arguments[1] << launch->page_shift;
    uint64_t end = (last_page + 1) << launch->page_shift, size = READ(inode->i_size);
    if (end > size)
        end = size;
    /* A long read fires again after each batch of folios, so the rest is not lost. */
    for (int count = 0; count < CHUNKS_PER_CALL && start < end; count++) {
        uint64_t next = (start | ((1 << CHUNK_SHIFT) - 1)) + 1, last = (end < next ? end : next) - 1;
        key.part = start >> CHUNK_SHIFT;
        note_chunk(launch, &key,
                   ~0ull << (start >> BIT_SHIFT & 63) & ~0ull >> (63 - (last >> BIT_SHIFT & 63)));
        start = next;
    }
    return 0;
}

/* These three fire whether or not the page was cached. */
SEC("tp_btf/mm_filemap_get_pages")
int dipecs_read(uint64_t *arguments) { return note_pages(arguments, arguments[2], ON_READ); }

SEC("tp_btf/mm_filemap_map_pages")
int dipecs_map(uint64_t *arguments) { return note_pages(arguments, arguments[2], ON_MAP); }

SEC("tp_btf/mm_filemap_fault")
int dipecs_fault(uint64_t *arguments) { return note_pages(arguments, arguments[1], ON_FAULT); }

/* The one program that stays attached. It fires only for a page that was not cached. */
SEC("tp_btf/mm_filemap_add_to_page_cache")
int dipecs_load(uint64_t *arguments)
{
    struct task_struct *task = get_current_task_btf();
    struct key key = {.part = FILE};
    struct launch *launch = current_launch(&key);
    if (!launch && boottime_ns() - task->group_leader->start_boottime > YOUNG_NS)
        return 0;
    struct folio *folio = (void *)arguments[0];
    struct address_space *mapping;
    if (FIELD_EXISTS(folio->mapping))
        mapping = READ(folio->mapping);
    else
        mapping = READ(((struct page *)arguments[0])->mapping);
    struct inode *inode = READ(mapping->host);
    if (!is_regular(inode))
        return 0;
    if (launch) {
        note_inode(launch, &key, inode, 0, ON_LOAD);
        return 0;
    }
    key = (struct key){.launch = task->tgid, .part = FILE, .id = id_of(inode)};
    if (map_lookup_elem(&early, &key))
        return 0;
    struct use *use = new_use(ON_LOAD);
    struct dentry *dentry = first_name(inode);
    if (!use || !dentry || !add_names(use, dentry))
        return 0;
#pragma unroll
    for (int level = 1; level < LINEAGE; level++) {
        task = task->real_parent;
        use->lineage[level] = pid_of(task);
    }
    put(&early, &key, use, IF_NEW);
    return 0;
}

SEC("tp_btf/sched_process_fork")
int dipecs_fork(uint64_t *arguments)
{
    int32_t parent = pid_of((void *)arguments[0]), child = pid_of((void *)arguments[1]);
    if (child == parent) /* a thread */
        return 0;
    struct member *known = map_lookup_elem(&members, &parent);
    if (known) {
        struct member member = {.launch = known->launch};
        put(&members, &child, &member, 0);
    } else {
        erase(&members, &child); /* the pid has been reused */
    }
    return 0;
}

enum call { OTHER, LOOK_UP = 1, OPEN = 2, AT = 4, LIST = 8 };

INLINE enum call x86_call(long number)
{
    switch (number) {
    case 2: return LOOK_UP | OPEN;
    case 257: case 437: return LOOK_UP | OPEN | AT;     /* openat, openat2 */
    case 4: case 6: case 21: case 89: return LOOK_UP;   /* stat, lstat, access, readlink */
    case 262: case 267: case 269: case 332: case 439: return LOOK_UP | AT; /* the same, and statx */
    case 78: case 217: return LIST;                     /* getdents, getdents64 */
    }
    return OTHER;
}

INLINE enum call arm_call(long number)
{
    switch (number) {
    case 56: case 437: return LOOK_UP | OPEN | AT;
    case 48: case 78: case 79: case 291: case 439: return LOOK_UP | AT;
    case 61: return LIST;
    }
    return OTHER;
}

INLINE struct file *file_at(struct task_struct___files *task, uint32_t fd)
{
    struct fdtable *table = READ(task->files->fdt);
    return READ(READ(table->fd)[fd]);
}

INLINE void note_probe(struct launch *launch, struct key *key, int32_t folder, const char *name)
{
    struct task_struct___files *task = (void *)get_current_task_btf();
    struct use *use = new_use(ON_SYSCALL);
    if (!use)
        return;
    long size = copy_user_string(use->text, NAME_BYTES, name);
    if (size <= 1 || size >= NAME_BYTES)
        return;
    use->size = size;
    struct dentry *base = 0;
    if (use->text[0] == '/')
        use->mount_namespace = task->nsproxy->mnt_ns->ns.inum;
    else if (folder == AT_FDCWD)
        base = READ(task->fs->pwd.dentry);
    else
        base = READ(file_at(task, folder)->f_path.dentry);
    uint64_t hash = (uint64_t)base + use->mount_namespace;
#pragma unroll
    for (int word = 0; word < NAME_BYTES / 8; word++) {
        hash = (hash ^ ((uint64_t *)use->text)[word]) * 0x9E3779B97F4A7C15ull;
        hash ^= hash >> 32;
    }
    key->part = PROBE;
    key->id = hash;
    if (!map_lookup_elem(&paths, key))
        add_path(launch, key, use, !base || add_names(use, base));
}

SEC("tp_btf/sys_exit")
int dipecs_syscall(uint64_t *arguments)
{
    struct pt_regs___x86 *x86 = (void *)arguments[0];
    struct pt_regs___arm *arm = (void *)arguments[0];
    long result = arguments[1];
    uint64_t first = 0, second = 0;
    enum call call = OTHER;
    if (FIELD_EXISTS(x86->orig_ax))
        call = x86_call(x86->orig_ax), first = x86->di, second = x86->si;
    else if (FIELD_EXISTS(arm->orig_x0))
        call = arm_call(arm->syscallno), first = arm->orig_x0, second = READ(arm->regs[1]);
    /* readlink gives EINVAL for what is no link. After any other error the caller may have had no
     * right to look, and the reader must not look in its place. */
    if (!call || (result < 0 && result != -ENOENT && result != -EINVAL))
        return 0;
    struct key key = {};
    struct launch *launch = current_launch(&key);
    if (!launch)
        return 0;
    if (result >= 0 && call & (OPEN | LIST)) {
        struct file *file = file_at((void *)get_current_task_btf(), call & LIST ? first : result);
        struct inode *inode = READ(file->f_inode);
        key.part = call & LIST ? FOLDER : FILE;
        if (call & LIST || is_regular(inode))
            note_inode(launch, &key, inode, READ(file->f_path.dentry), ON_SYSCALL);
    }
    if (call & LOOK_UP)
        note_probe(launch, &key, call & AT ? first : AT_FDCWD, (char *)(call & AT ? second : first));
    return 0;
}
