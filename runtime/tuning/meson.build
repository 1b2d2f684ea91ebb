library_sources += files('choice.c', 'contest.c', 'copies.c', 'kernel.c', 'signature.c', 'winners.c')
