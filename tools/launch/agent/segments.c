/* Only what is provably the job's own is removed. */
#include "tools/launch/agent/segments.h"

#include <dirent.h>
#include <signal.h>
#include <sys/shm.h>
#include <unistd.h>

static char directory[] = "/dev/shm/tessera-XXXXXX";
static bool directory_made;

void segments_make_directory(void) {
    directory_made = !getenv("UCX_POSIX_DIR") && mkdtemp(directory);
    if (directory_made) setenv("UCX_POSIX_DIR", directory, 1);
}

void segments_remove_directory(void) {
    DIR *entries = directory_made ? opendir(directory) : NULL;
    if (!entries) return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (entry->d_name[0] != '.') unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
    rmdir(directory);
}

static bool is_orphan(const struct shmid_ds *segment, const pid_list *makers, time_t since) {
    return segment->shm_perm.__key == IPC_PRIVATE && segment->shm_perm.cuid == geteuid() &&
           !segment->shm_nattch && segment->shm_ctime >= since &&
           pid_list_holds(makers, segment->shm_cpid) && kill(segment->shm_cpid, 0) != 0;
}

void segments_remove_orphans(const pid_list *makers, time_t since) {
    struct shmid_ds segment; /* also large enough for the totals of SHM_INFO */
    int last_index = shmctl(0, SHM_INFO, &segment);
    for (int index = 0; index <= last_index; index++) {
        int id = shmctl(index, SHM_STAT, &segment);
        if (id >= 0 && is_orphan(&segment, makers, since)) shmctl(id, IPC_RMID, NULL);
    }
}
