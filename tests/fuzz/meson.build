# scripts/fuzz links and runs these. They are compiled here so that every build checks them.
static_library('fuzz-targets', 'bootstrap.c', 'checkpoint.c', 'fuzz.c', 'hostfile.c', 'server.c',
  'model_index.c', 'mtx.c', 'npy.c', 'npz.c', 'part.c', 'profile.c', 'safetensors.c', 'tensor_file.c', 'tile.c',
  include_directories: private_include, implicit_include_directories: false)
