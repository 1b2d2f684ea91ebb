library_sources += files(
  'file_call.c', 'input_file.c', 'layout.c', 'model_index.c', 'npy.c', 'npz.c', 'piece_io.c',
  'piece_task.c', 'reader.c', 'safetensors.c', 'temp_file.c', 'tensor_table.c')

# npz.c loads libzip at first use, except in a wheel, which brings only the libraries that it links.
libzip = dependency('libzip')
if get_option('wheel')
  library_deps += declare_dependency(dependencies: libzip, compile_args: '-DLIBZIP_IS_LINKED')
else
  library_deps += libzip.partial_dependency(compile_args: true, includes: true)
endif
