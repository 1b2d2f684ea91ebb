project('tessera', 'c',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=2'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DTESSERA_VERSION="@0@"'.format(meson.project_version()),
  language: 'c')

# Everything but the tests is built with these; CI adds -Dwerror=true.
strict_args = cc.get_supported_arguments(
  '-Wshadow', '-Wconversion', '-Wformat=2', '-Wundef', '-Wvla', '-Wstrict-prototypes',
  '-Wmissing-prototypes', '-Wwrite-strings', '-Wpointer-arith', '-Wimplicit-fallthrough')

threads = dependency('threads')
libm = cc.find_library('m')
libdl = dependency('dl')
libuv = dependency('libuv')
hwloc = dependency('hwloc')
libjansson = dependency('jansson')
ucx = dependency('ucx', include_type: 'system')

public_include = include_directories('include')
private_include = include_directories('.', 'include')
plugin_dir = get_option('libdir') / 'tessera'

# Each folder adds its sources, and what they need.
library_sources = []
library_deps = [threads, libm, libdl]
subdir('include')
subdir('base')
subdir('machine')
subdir('regions')
subdir('transport')
subdir('scheduler')
subdir('mapper')
subdir('runtime')
subdir('kernels')

# The tools and the unit tests link this archive, and so reach names that the library hides.
internals = static_library('tessera-internals', library_sources,
  c_args: [strict_args, '-fno-semantic-interposition'],
  include_directories: private_include,
  dependencies: library_deps,
  gnu_symbol_visibility: 'hidden',
  pic: true)
internals_dep = declare_dependency(link_with: internals, include_directories: private_include,
  dependencies: library_deps)

libtessera = shared_library('tessera',
  link_whole: internals,
  link_args: '-Wl,-z,nodelete', # it leaves exit handlers
  dependencies: library_deps,
  version: meson.project_version(),
  install: true)
tessera_dep = declare_dependency(link_with: libtessera, include_directories: public_include)
meson.override_dependency('tessera', tessera_dep)

import('pkgconfig').generate(libtessera,
  description: 'A distributed task runtime',
  variables: ['plugindir=${libdir}/tessera'])

subdir('plugins')
subdir('tools')
subdir('examples')
subdir('bench')
subdir('tests')
