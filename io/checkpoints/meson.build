library_sources += files('checksum.c', 'flight.c', 'manifest.c', 'restore.c', 'save.c', 'tally.c',
  'targets.c', 'verify.c')
library_deps += dependency('zlib', version: '>= 1.2.12')
