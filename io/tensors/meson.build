library_sources += files(
  'file_call.c', 'input_file.c', 'layout.c', 'npy.c', 'piece_io.c', 'piece_task.c', 'safetensors.c',
  'temp_file.c', 'tensor_table.c')
