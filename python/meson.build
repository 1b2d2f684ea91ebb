# The package is put together in build/python/tessera, so PYTHONPATH=build/python imports it.
# Only a wheel installs it. The system's interpreter is preferred, as it has the system's NumPy;
# pip names its own in a native file, which overrides that.
wanted = get_option('python').disable_auto_if(meson.is_subproject() or meson.is_cross_build()
  or get_option('b_sanitize') != 'none')
has_python = false
if not wanted.allowed()
  subdir_done()
endif
package_python = import('python').find_installation(
  import('fs').exists('/usr/bin/python3') ? '/usr/bin/python3' : 'python3',
  pure: false,
  required: wanted)
if not package_python.found()
  subdir_done()
endif
python_headers = package_python.dependency(version: '>= 3.11', required: wanted)
has_python = python_headers.found()
if has_python
  subdir('tessera')
endif

# UCX loads its transports from a folder beside itself, and auditwheel puts UCX into this one.
if get_option('wheel')
  ucx_modules = run_command('find', ucx.get_variable('libdir') / 'ucx', '-type', 'f',
    '-name', 'libuct_*.so*', check: false).stdout().split()
  install_data(ucx_modules,
    install_dir: package_python.get_install_dir() / 'tessera_runtime.libs/ucx',
    install_tag: 'runtime')
endif
