library_sources += files('convolution.c', 'cudnn.c', 'cusolver.c', 'fft.c', 'gpu.c', 'invocation.c',
  'lapack.c', 'matrices.c', 'sort.c')
library_sources += custom_target('sort-sources',
  input: files('sort.cu', 'sort_keys.h'),
  output: 'sort_sources.c',
  command: [embed, 'sort_sources', '@INPUT@'],
  capture: true)

# A program that uses only tasks can do without this module, and so without C++.
fft_sort = []
needs_fft_sort = get_option('wheel') or get_option('tests').enabled()
highway = dependency('libhwy-contrib', 'hwy-contrib', required: needs_fft_sort)
if highway.found() and add_languages('cpp', required: needs_fft_sort, native: false)
  # Debian 12 and Ubuntu 24.04 have pocketfft's header only in the package gemmi-dev.
  pocketfft_args = ['-idirafter', '/usr/include/gemmi/third_party']
  if meson.get_compiler('cpp').has_header('pocketfft_hdronly.h', args: pocketfft_args,
    required: needs_fft_sort)
    fft_sort = shared_module('fft_sort', 'fft_sort.cpp',
      name_prefix: '',
      cpp_args: pocketfft_args,
      include_directories: private_include,
      dependencies: [highway, threads],
      override_options: ['cpp_std=c++17', 'optimization=3', 'b_sanitize=none'],
      gnu_symbol_visibility: 'inlineshidden',
      install: true,
      install_dir: plugin_dir / 'library', # where it is not taken for a mapper
      install_tag: 'runtime')
    # The library finds it by the same relative path as when both are installed.
    run_command('ln', '-sfn', 'compiler', meson.project_build_root() / 'tessera',
      check: true)
  endif
endif
