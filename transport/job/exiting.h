/* For telling that a process has exited without tsr_finalize. That is known only in the library's
 * destructors, since the program's own exit handlers and destructors may yet call it. */
#pragma once

/* Arranges for the next. */
void exiting_watch(void);

/* In a destructor: the status that the process exits with, or -1 if it was not watched. */
int exiting_status(void);
