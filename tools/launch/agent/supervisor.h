/* tsr-launch --agent: the supervisor, which is the process that the head starts on each host. */
#pragma once

/* Talks to the head over the descriptor that `channel` gives in digits, or if that is NULL over
 * standard input and output. Returns once nothing of the job is left on this host. */
int supervisor_run(const char *channel);
