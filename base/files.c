/* Descriptors and paths that must keep their meaning whatever the program does. */
#include "base/files.h"

#include "base/memory.h"

#include <fcntl.h>
#include <unistd.h>

void hold_standard_descriptors(void) {
    int descriptor;
    do
        descriptor = open("/dev/null", O_PATH | O_CLOEXEC);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0) close(descriptor);
}

char *path_absolute(const char *path) {
    char *directory = path[0] == '/' ? NULL : getcwd(NULL, 0);
    char *whole = directory ? memory_format("%s/%s", directory, path) : memory_string(path);
    free(directory);
    return whole;
}
