project('tessera', 'c',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=2',
    'pkgconfig.relocatable=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DTESSERA_VERSION="@0@"'.format(meson.project_version()),
  language: 'c')

# Everything but the tests is built with these; CI adds -Dwerror=true.
strict_args = cc.get_supported_arguments(
  '-Wshadow', '-Wconversion', '-Wformat=2', '-Wundef', '-Wvla', '-Wstrict-prototypes',
  '-Wmissing-prototypes', '-Wwrite-strings', '-Wpointer-arith', '-Wimplicit-fallthrough')

threads = dependency('threads')
libm = cc.find_library('m')
libunistring = cc.find_library('unistring', has_headers: 'unistr.h')
libdl = dependency('dl')
libuv = dependency('libuv')
hwloc = dependency('hwloc')
libjansson = dependency('jansson')
xxhash = dependency('libxxhash').partial_dependency(compile_args: true, includes: true)
ucx = dependency('ucx', include_type: 'system')

public_include = include_directories('include')
private_include = include_directories('.', 'include')

# The tests run the benchmarks, and those use the examples.
examples = get_option('examples').disable_auto_if(meson.is_subproject())
benchmarks = get_option('benchmarks').require(examples.allowed(),
  error_message: 'the benchmarks need -Dexamples=enabled')
tests = get_option('tests').require(benchmarks.allowed(),
  error_message: 'the tests need -Dexamples=enabled and -Dbenchmarks=enabled')

# What is installed finds the rest by a relative path, so a prefix can be moved.
plugin_dir = get_option('libdir') / 'tessera'
program_dir = get_option('libexecdir') / 'tessera'
cmake_dir = get_option('libdir') / 'cmake/Tessera'
ways = {}
foreach name, ends : {
  'tools to plugins': [get_option('bindir'), plugin_dir],
  'programs to library': [program_dir, get_option('libdir')],
  'cmake to headers': [cmake_dir, get_option('includedir')],
  'cmake to tools': [cmake_dir, get_option('bindir')],
}
  ways += {name: run_command('realpath', '-ms', '--relative-to', get_option('prefix') / ends[0],
    get_option('prefix') / ends[1], check: true).stdout().strip()}
endforeach
if get_option('wheel') # where auditwheel puts the tools, and meson-python the libraries
  ways += {'tools to plugins': '../.tessera_runtime.mesonpy.libs/tessera'}
endif

# Each folder adds its sources, and what they need.
library_sources = []
library_deps = [threads, libm, libdl, libunistring, xxhash]
subdir('include')
subdir('base')
subdir('device')
subdir('regions')
subdir('transport')
subdir('scheduler')
subdir('mapper')
subdir('data')
subdir('runtime')
subdir('io')
subdir('compiler')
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

soversion = '0' # raised by a release that breaks programs; see scripts/abi.py
libtessera = shared_library('tessera',
  link_whole: internals,
  link_args: '-Wl,-z,nodelete', # it leaves exit handlers
  dependencies: library_deps,
  version: get_option('wheel') ? soversion : meson.project_version(), # a wheel has no links
  soversion: soversion,
  install: true)
tessera_dep = declare_dependency(link_with: libtessera, include_directories: public_include)
meson.override_dependency('tessera', tessera_dep)

subdir('plugins')
subdir('tools')
if not get_option('wheel')
  subdir('examples')
  subdir('packaging')
endif
subdir('python')
if benchmarks.allowed()
  subdir('bench')
endif
if tests.allowed()
  subdir('tests')
endif
