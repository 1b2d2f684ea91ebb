library_sources += files(
  'file_call.c', 'input_file.c', 'layout.c', 'model_index.c', 'npy.c', 'npz.c', 'piece_io.c',
  'piece_task.c', 'reader.c', 'safetensors.c', 'temp_file.c', 'tensor_table.c')
library_deps += dependency('libzip').partial_dependency(compile_args: true, includes: true)
