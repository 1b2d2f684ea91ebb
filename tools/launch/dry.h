/* tsr-launch --dry-run. */
#pragma once

#include "tools/launch/options.h"

/* Plays the chosen ranks one after another, and prints what they report. Returns the
 * exit status. */
int dry_run(const struct options *options);
