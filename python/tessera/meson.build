package_files = files(
  '__init__.py',
  '_core.pyi',
  '_creation.py',
  '_dlpack.py',
  '_dtypes.py',
  '_elementwise.py',
  '_fallback.py',
  '_files.py',
  '_functions.py',
  '_guards.py',
  '_jit.py',
  '_launch.py',
  '_mapper.py',
  '_methods.py',
  '_namespace.py',
  '_products.py',
  '_sampled.py',
  '_searching.py',
  '_shapes.py',
  '_statistics.py',
  '_summaries.py',
  '_task.py',
  '_tensor.py',
  '_trees.py',
  '_types.py',
  '_windows.py',
  'dist.py',
  'fft.py',
  'linalg.py',
  'nn.py',
  'optim.py',
  'py.typed',
  'random.py',
  'runtime.py',
)
extension_sources = files(
  '../src/files.c',
  '../src/guards.c',
  '../src/jit.c',
  '../src/launch.c',
  '../src/mapper.c',
  '../src/memory.c',
  '../src/module.c',
  '../src/operators.c',
  '../src/runtime.c',
  '../src/tensor.c',
  '../src/tile.c',
  '../src/traces.c',
)

package_dir = package_python.get_install_dir() / 'tessera'
python_package = [shared_module('_core', extension_sources,
  name_prefix: '',
  name_suffix: 'abi3.so',
  c_args: [strict_args, '-DPy_LIMITED_API=0x030b0000', '-Wno-unused-parameter'],
  dependencies: [tessera_dep, python_headers.as_system(), threads, libdl],
  gnu_symbol_visibility: 'hidden',
  install: get_option('wheel'),
  install_dir: package_dir)]
foreach file : package_files
  python_package += import('fs').copyfile(file)
endforeach
subdir('_kernel')

if get_option('wheel')
  package_python.install_sources(package_files, subdir: 'tessera', install_tag: 'python-runtime')
  install_subdir('../../include', exclude_files: 'meson.build', install_dir: package_dir,
    install_tag: 'python-runtime')
endif
