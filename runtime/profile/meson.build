# These make the trace from the ranks' parts. The tools have them too, for a job that has failed.
trace_sources = files('events.c', 'part.c', 'salvage.c')
library_sources += trace_sources + files('profile.c')
