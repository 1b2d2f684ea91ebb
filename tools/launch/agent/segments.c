/* Removing shared memory. Only what provably belongs to this job is removed. */
#include "tools/launch/agent/segments.h"

#include <signal.h>
#include <sys/shm.h>
#include <unistd.h>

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
