/* Creates, commits and cleans up temporary files. Only the final rename touches the destination.
 *
 * A job of one rank may have no launcher to clean up after a kill. Its temporary file therefore has
 * no name until it is complete, where the file system supports O_TMPFILE.
 *
 * A job may still leave a temporary file behind, which the next save to that destination removes.
 * To show that a file is in use, its creator locks it before giving it a size, and holds the lock
 * to the end. So an unlocked file may still be in use if it is empty. It may also be in use if
 * another host made it, because some shared file systems keep separate locks on each host. In those
 * two cases a file is removed only after it has not changed for LONGEST_IDLE_S. */
#include "io/tensors/temp_file.h"

#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

enum { MAX_LINKS = 40 }; /* as in Linux */
enum { LONGEST_IDLE_S = 3600 };

/* Sets `out` to `name`, resolved against the directory of the absolute `path`. */
static tsr_status path_beside(char out[PATH_MAX], const char *path, const char *name,
                              struct error *error) {
    int length = name[0] == '/' ? 0 : (int)(strrchr(path, '/') + 1 - path);
    if (snprintf(out, PATH_MAX, "%.*s%s", length, path, name) < PATH_MAX) return TSR_OK;
    return file_error(error, "%s", strerror(ENAMETOOLONG));
}

/* Sets `out` to `path` with its directory, which must exist, in canonical form. */
static tsr_status resolve_directory(char out[PATH_MAX], const char *path, struct error *error) {
    const char *slash = strrchr(path, '/');
    char parent[PATH_MAX] = ".", directory[PATH_MAX];
    if (slash) snprintf(parent, sizeof parent, "%.*s", (int)max64(slash - path, 1), path);
    if (!realpath(parent, directory))
        return file_error(error, "directory %s: %s", parent, strerror(errno));
    if (snprintf(out, PATH_MAX, "%s/%s", directory, slash ? slash + 1 : path) < PATH_MAX)
        return TSR_OK;
    return file_error(error, "%s", strerror(ENAMETOOLONG));
}

/* A symbolic link is kept. The file that it points to is replaced, or created if it is missing. */
tsr_status resolve_destination(char destination[PATH_MAX], const char *path, struct error *error) {
    char target[PATH_MAX], next[PATH_MAX];
    for (int links = 0; links <= MAX_LINKS; links++) {
        if (resolve_directory(destination, links ? next : path, error) != TSR_OK)
            return error->status;
        ssize_t length = readlink(destination, target, sizeof target - 1);
        if (length < 0) return TSR_OK;
        target[length] = '\0';
        if (path_beside(next, destination, target, error) != TSR_OK) return error->status;
    }
    return file_error(error, "%s", strerror(ELOOP));
}

static tsr_status find_destination(struct temp_file *temp, const char *path, struct error *error) {
    temp->replaces = stat(path, &temp->old) == 0;
    if (!temp->replaces && errno != ENOENT) return file_errno(error);
    if (path[strlen(path) - 1] == '/' || (temp->replaces && S_ISDIR(temp->old.st_mode)))
        return file_error(error, "it is a directory");
    if (temp->replaces && !S_ISREG(temp->old.st_mode))
        return file_error(error, "it is not a regular file");
    /* A rename would bypass the file's own permissions. */
    if (temp->replaces && access(path, W_OK) != 0) return file_errno(error);

    return resolve_destination(temp->destination, path, error);
}

/* The name is .tsr-DESTINATION-HOST-RANDOM.tmp, and each part has 16 hexadecimal digits. */
enum { DESTINATION_PREFIX = sizeof ".tsr--" - 1 + 16, HOST_PREFIX = DESTINATION_PREFIX + 16 };

static tsr_status choose_name(struct temp_file *temp, struct error *error) {
    uint64_t random;
    char name[NAME_MAX], host[HOST_NAME_MAX + 1] = "";
    if (getrandom(&random, sizeof random, 0) != sizeof random) return file_errno(error);
    gethostname(host, sizeof host - 1);
    snprintf(name, sizeof name, ".tsr-%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64 ".tmp",
             digest_string(DIGEST_EMPTY, strrchr(temp->destination, '/') + 1).a,
             digest_string(DIGEST_EMPTY, host).a, random);
    return path_beside(temp->name, temp->destination, name, error);
}

static int open_directory(const struct temp_file *temp, int flags, mode_t mode) {
    char copy[PATH_MAX];
    memcpy(copy, temp->name, sizeof copy);
    hold_standard_descriptors();
    return open(dirname(copy), flags | O_CLOEXEC, mode);
}

/* The size and the age are checked before the lock is tried. Otherwise this could take the lock of
 * a new file just before its creator does. */
static bool is_abandoned(int fd, bool is_from_this_host) {
    struct stat file;
    if (fstat(fd, &file) != 0) return false;
    bool lock_tells = is_from_this_host && file.st_size > 0;
    return (lock_tells || file.st_mtime < time(NULL) - LONGEST_IDLE_S) &&
           flock(fd, LOCK_EX | LOCK_NB) == 0;
}

static void remove_abandoned(const struct temp_file *temp) {
    const char *own = strrchr(temp->name, '/') + 1;
    int parent = open_directory(temp, O_RDONLY | O_DIRECTORY, 0);
    if (parent < 0) return;
    DIR *directory = fdopendir(parent);
    if (!directory) {
        close(parent);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const char *name = entry->d_name;
        if (strncmp(name, own, DESTINATION_PREFIX) != 0) continue;
        int fd = openat(parent, name, O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0) continue;
        if (is_abandoned(fd, strncmp(name, own, HOST_PREFIX) == 0)) unlinkat(parent, name, 0);
        close(fd);
    }
    closedir(directory);
}

static bool open_unnamed(struct temp_file *temp, mode_t mode) {
    temp->fd = open_directory(temp, O_TMPFILE | O_WRONLY, mode);
    if (temp->fd < 0) return false;
    snprintf(temp->address.path, sizeof temp->address.path, "/proc/self/fd/%d", temp->fd);
    if (access(temp->address.path, W_OK) == 0) return true;
    close(temp->fd);
    return false;
}

/* The file is opened only for writing, for the reason given in temp_file_open. */
static tsr_status open_temp_file(struct temp_file *temp, struct error *error) {
    mode_t mode = temp->replaces ? 0600 : 0666; /* the old file may be private */
    if (job_describe(temp->job)->rank_count == 1 && open_unnamed(temp, mode)) return TSR_OK;

    hold_standard_descriptors();
    temp->fd = open(temp->name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (temp->fd < 0)
        return file_error(error, "cannot make a file in its directory: %s", strerror(errno));
    temp->named = true;
    memcpy(temp->address.path, temp->name, sizeof temp->name);
    return TSR_OK;
}

static tsr_status cannot_reserve(int64_t size, const char *why, struct error *error) {
    return file_error(error, "it needs %" PRId64 " bytes: %s", size, why);
}

static tsr_status reserve(struct temp_file *temp, int64_t size, struct error *error) {
    /* Exceeding this limit would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)size > limit.rlim_cur)
        return cannot_reserve(size, "more than `ulimit -f` allows", error);
    /* An fallocate that cannot succeed would first fill the disk, for every user. */
    struct statvfs disk;
    if (fstatvfs(temp->fd, &disk) == 0 && disk.f_blocks > 0 && disk.f_frsize > 0 &&
        (uint64_t)size / disk.f_frsize > disk.f_bfree)
        return cannot_reserve(size, strerror(ENOSPC), error);

    int result;
    do {
        result = fallocate(temp->fd, 0, 0, size);
    } while (result != 0 && errno == EINTR);
    temp->address.may_map = result == 0 && job_describe(temp->job)->host_count == 1;
    if (result != 0 && (errno == EOPNOTSUPP || errno == ENOSYS)) result = ftruncate(temp->fd, size);
    if (result != 0) return cannot_reserve(size, strerror(errno), error);
    return TSR_OK;
}

tsr_status temp_file_create(struct temp_file *temp, struct job *job, const char *path, int64_t size,
                            struct error *error) {
    *temp = (struct temp_file){.job = job, .fd = -1};
    if (find_destination(temp, path, error) != TSR_OK || choose_name(temp, error) != TSR_OK)
        return error->status;

    remove_abandoned(temp); /* first, so that their space can be used */
    job_guard_file(job, temp->name);
    if (open_temp_file(temp, error) == TSR_OK) {
        flock(temp->fd, LOCK_EX | LOCK_NB); /* without lock support, no file counts as abandoned */
        if (reserve(temp, size, error) == TSR_OK) return TSR_OK;
    }
    temp_file_discard(temp);
    return error->status;
}

int temp_file_open(const struct temp_file_address *address, struct job *job, struct error *error) {
    hold_standard_descriptors();
    /* If the descriptor allows reading, a network file system may fetch a page and write all of it
     * back, over what another host has written there since. */
    int fd = open(address->path, (address->may_map ? O_RDWR : O_WRONLY) | O_CLOEXEC);
    if (fd >= 0) return fd;
    int code = errno;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    (void)file_error(error, "rank %d on host %s cannot open %s, which rank 0 has made: %s%s",
                     job_describe(job)->rank, host, address->path, strerror(code),
                     code == ENOENT ? "; all ranks must share the directory" : "");
    return -1;
}

tsr_status temp_file_sync(const struct temp_file_address *address, struct error *error) {
    hold_standard_descriptors();
    int fd = open(address->path, O_WRONLY | O_CLOEXEC);
    if (fd < 0) return errno == ENOENT ? TSR_OK : file_errno(error);
    tsr_status status = fdatasync(fd) == 0 ? TSR_OK : file_errno(error);
    if (close(fd) != 0 && status == TSR_OK) status = file_errno(error);
    return status;
}

/* Copies one kind of access control list from the old file. Returns 0 or an errno, which is ENODATA
 * if the old file has no such list. */
static int copy_acl(const struct temp_file *temp, const char *kind, bool has_same_group) {
    char *list = memory_resize(NULL, XATTR_SIZE_MAX, 1);
    ssize_t size = getxattr(temp->destination, kind, list, XATTR_SIZE_MAX);
    int code = size < 0 ? errno : has_same_group ? 0 : EPERM;
    if (!code && fsetxattr(temp->fd, kind, list, (size_t)size, 0) != 0) code = errno;
    free(list);
    return code == ENOTSUP && size < 0 ? ENODATA : code;
}

/* Copies the old file's owner and permissions, as far as this user and this file system allow. If
 * they cannot be copied, the new file stays private. */
static void inherit_permissions(const struct temp_file *temp) {
    static const char posix_acl[] = "system.posix_acl_access";
    bool has_same_group = fchown(temp->fd, temp->old.st_uid, temp->old.st_gid) == 0 ||
                          fchown(temp->fd, (uid_t)-1, temp->old.st_gid) == 0;
    /* With a POSIX list, the mode's group bits are a mask and not what the group may do. */
    if (copy_acl(temp, posix_acl, has_same_group) != ENODATA) return;
    fremovexattr(temp->fd, posix_acl); /* the directory's default */

    mode_t mode = temp->old.st_mode & 0777;
    /* A different group gets only the access that all other users had. */
    fchmod(temp->fd, has_same_group ? mode : (mode & 0707) | (mode & 0007) << 3);
    copy_acl(temp, "system.nfs4_acl", has_same_group);
}

/* Makes the rename survive a crash of the host. Not every file system supports this, but the name
 * refers to a complete file in any case. */
static void sync_directory(const struct temp_file *temp) {
    int fd = open_directory(temp, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0) return;
    fsync(fd);
    close(fd);
}

static tsr_status put_in_place(struct temp_file *temp, struct error *error) {
    if (temp->replaces) inherit_permissions(temp);
    /* Without this, a crash of the host could leave the new name on data that never reached the
     * disk. */
    if (fsync(temp->fd) != 0) return file_errno(error);
    if (!temp->named &&
        linkat(AT_FDCWD, temp->address.path, AT_FDCWD, temp->name, AT_SYMLINK_FOLLOW) != 0)
        return file_errno(error);
    temp->named = rename(temp->name, temp->destination) != 0;
    if (temp->named) return file_errno(error);
    sync_directory(temp);
    return TSR_OK;
}

tsr_status temp_file_commit(struct temp_file *temp, struct error *error) {
    tsr_status status = put_in_place(temp, error);
    temp_file_discard(temp);
    return status;
}

void temp_file_discard(struct temp_file *temp) {
    if (temp->fd >= 0) close(temp->fd);
    if (temp->named) unlink(temp->name);
    job_guard_file(temp->job, NULL);
}
