/* The one header of base/: what every other folder may use. */
#pragma once

#include "base/arena.h"
#include "base/clock.h"
#include "base/counters.h"
#include "base/digest.h"
#include "base/element.h"
#include "base/error.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/names.h"
#include "base/recorder.h"
#include "base/settings.h"
#include "base/sort.h"
#include "base/table.h"
#include "base/thread.h"
