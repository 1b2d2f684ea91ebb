/* Usage: wrapper PROGRAM
 * Records a rank in the shared state and executes the program, so that a fault can be injected even
 * while the program loads. */
#include "tests/chaos/shared_state.h"

#include <err.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    struct rank_slot *slot = shared_state_slot(shared_state_of_job());
    slot->entries[PHASE_LOADING] = 1;
    slot->pid = getpid();
    execv(argv[1], argv + 1);
    err(2, "%s", argv[1]);
}
