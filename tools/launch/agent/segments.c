/* Removing shared memory. Only what provably belongs to this job or to a dead one is removed. */
#include "tools/launch/agent/segments.h"

#include "transport/network.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#define PARENT "/dev/shm/"
#define PREFIX "tessera-job-"

enum { MAX_TRIES = 8 };

static char directory[sizeof PARENT PREFIX "XXXXXX"];
static bool directory_made;

static void remove_with_contents(const char *path) {
    DIR *entries = opendir(path);
    if (!entries) return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (entry->d_name[0] != '.') unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
    rmdir(path);
}

/* A job holds its directory's lock as long as it lives. Returns the descriptor that has the lock,
 * or -1 if the directory is in use, has gone or is another user's. */
static int lock_directory(const char *path) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat file;
    if (fd < 0) return -1;
    if (!flock(fd, LOCK_EX | LOCK_NB) && !fstat(fd, &file) && file.st_nlink &&
        file.st_uid == geteuid())
        return fd;
    close(fd);
    return -1;
}

/* Removes the directories of jobs whose processes were all killed at once, as by a scheduler. */
static void remove_abandoned_directories(void) {
    glob_t found = {0};
    glob(PARENT PREFIX "??????", GLOB_NOSORT, NULL, &found);
    for (size_t f = 0; f < found.gl_pathc; f++) {
        int lock = lock_directory(found.gl_pathv[f]);
        if (lock < 0) continue;
        remove_with_contents(found.gl_pathv[f]);
        close(lock);
    }
    globfree(&found);
}

/* Another job that starts may remove the new directory before it is locked. */
void segments_make_directory(void) {
    remove_abandoned_directories();
    for (int tries = 0; !directory_made && tries < MAX_TRIES; tries++) {
        if (!mkdtemp(memcpy(directory, PARENT PREFIX "XXXXXX", sizeof directory))) return;
        directory_made = lock_directory(directory) >= 0;
        if (!directory_made) rmdir(directory);
    }
    if (directory_made) setenv(NETWORK_SEGMENTS_VARIABLE, directory, 1);
}

void segments_remove_directory(void) {
    if (directory_made) remove_with_contents(directory);
}

static bool is_orphan(const struct shmid_ds *segment, const pid_list *creators, time_t since) {
    return segment->shm_perm.__key == IPC_PRIVATE && segment->shm_perm.cuid == geteuid() &&
           !segment->shm_nattch && segment->shm_ctime >= since &&
           pid_list_holds(creators, segment->shm_cpid) && kill(segment->shm_cpid, 0) != 0;
}

void segments_remove_orphans(const pid_list *creators, time_t since) {
    struct shmid_ds segment; /* also large enough for the totals of SHM_INFO */
    int last_index = shmctl(0, SHM_INFO, &segment);
    for (int index = 0; index <= last_index; index++) {
        int id = shmctl(index, SHM_STAT, &segment);
        if (id >= 0 && is_orphan(&segment, creators, since)) shmctl(id, IPC_RMID, NULL);
    }
}
