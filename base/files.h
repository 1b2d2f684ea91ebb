/* Descriptors and paths that must keep their meaning whatever the program does. */
#pragma once

/* Opens a placeholder for each of descriptors 0, 1 and 2 that is closed. Otherwise our next file or
 * socket could get that number, and the program's printf would write into it. The placeholders
 * still act as closed: reads and writes fail with EBADF, and exec closes them.
 *
 * Call this before opening a descriptor, and before starting a library that may open one. */
void hold_standard_descriptors(void);

/* Returns an absolute path, which a later chdir does not affect. The caller frees it. */
char *path_absolute(const char *path);
