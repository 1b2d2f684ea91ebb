/* Descriptors and paths that must keep their meaning whatever the program does. */
#pragma once

/* Fills whichever of descriptors 0, 1 and 2 is closed, so that the next one to be opened is none of
 * them. Otherwise the program's printf would write into our file or socket. The placeholders still
 * act as closed: reads and writes fail with EBADF, and exec drops them.
 *
 * Call it before opening a descriptor, and before starting a library that may open some. */
void hold_standard_descriptors(void);

/* The path from the root, so that a later chdir does not move it. The caller frees it. */
char *path_absolute(const char *path);
