library_sources += files(
  'checkpoint_call.c', 'checksum.c', 'checksum_tree.c', 'manifest.c', 'ragged_items.c',
  'restore.c', 'save.c',
  'verify.c', 'writer.c')
library_deps += dependency('zlib', version: '>= 1.2.12')
