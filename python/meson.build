# The package is put together in build/python/tessera, so PYTHONPATH=build/python imports it.
# Only a wheel installs it. Debian's interpreter is preferred, as it has Debian's NumPy.
wanted = get_option('python').disable_auto_if(meson.is_subproject() or meson.is_cross_build()
  or get_option('b_sanitize') != 'none')
has_python = false
if not wanted.allowed()
  subdir_done()
endif
system_python = find_program('/usr/bin/python3', 'python3', required: false)
python = import('python').find_installation(
  get_option('wheel') or not system_python.found() ? '' : system_python.full_path(),
  pure: false,
  required: wanted)
if not python.found()
  subdir_done()
endif
python_headers = python.dependency(version: '>= 3.11', required: wanted)
has_python = python_headers.found()
if has_python
  subdir('tessera')
endif
