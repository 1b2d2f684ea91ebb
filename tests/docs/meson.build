# The manual's programs are built by a plain cc, which cannot load a library with sanitizers.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

# The last two are skipped without MPI's headers, or nvcc.
foreach name, group : {'programs': 'Programs', 'mappers': 'Mappers', 'api': 'Api', 'links': 'Links',
  'fragments': 'Fragments', 'mpi': 'Fragments.with_mpi', 'cuda': 'Fragments.with_nvcc'}
  test('docs-' + name, python,
    args: [files('test_docs.py'), meson.project_build_root(),
      nvcc.found() ? nvcc.full_path() : '', group],
    depends: [libtessera, tsr_launch, heat, tp_gemm],
    suite: ['docs', 'plain'],
    timeout: 120)
endforeach
