/* A report is written in place, since its path may be a pipe or a terminal. A file's room is
 * reserved first. */
#include "runtime/report/report.h"

#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Both return 0, or an errno. */
static int reserve(int fd, size_t size) {
    /* Passing this limit would raise a fatal signal. */
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur) return EFBIG;
    if (fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size) && (errno == ENOSPC || errno == EDQUOT))
        return errno;
    return 0;
}

static int fill(int fd, const char *text) {
    struct stat file;
    size_t size = strlen(text) + 1;
    bool is_regular = !fstat(fd, &file) && S_ISREG(file.st_mode);
    int code = is_regular ? reserve(fd, size) : 0;
    if (code) return code;
    return dprintf(fd, "%s\n", text) < 0 || (is_regular && ftruncate(fd, (off_t)size)) ? errno : 0;
}

tsr_status report_save(const json_t *report, const char *path, struct error *error) {
    char *text = json_dumps(report, JSON_INDENT(2));
    if (!text) return error_set(error, TSR_ERROR_MEMORY, "cannot write TSR_STATS: out of memory");
    size_t size = strlen(text) + 1;
    bool is_new = lstat(path, &(struct stat){0}) != 0;
    hold_standard_descriptors();
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    int code = fd < 0 ? errno : fill(fd, text);
    if (fd >= 0 && close(fd) && !code) code = errno;
    free(text);
    if (!code) return TSR_OK;
    if (fd >= 0 && is_new) unlink(path);
    return error_set(error, TSR_ERROR_FILE,
                     "cannot write TSR_STATS to \"%s\": it needs %zu bytes: %s", path, size,
                     strerror(code));
}
