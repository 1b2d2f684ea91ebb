/* A job that only starts and ends. */
#include <tsr_runtime.h>

int main(void) {
    return tsr_finalize(tsr_init()) != TSR_OK;
}
