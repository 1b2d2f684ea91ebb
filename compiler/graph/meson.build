library_sources += files('calls.c', 'complex.c', 'contract.c', 'elementwise.c', 'evaluate.c',
  'function.c', 'gradient.c', 'linalg.c', 'maps.c', 'node.c', 'passes.c', 'primitives.c',
  'rewrite.c', 'text.c', 'views.c')

# The precompiled loops have the options of generated code, which are in backends/cc.c.
add_languages('c', native: true)
print_loops = executable('print-loops', 'print_loops.c', include_directories: private_include,
  c_args: strict_args, override_options: 'b_sanitize=none', native: true)
loops = static_library('tessera-loops',
  custom_target('loops', output: 'loops.c', command: print_loops, capture: true),
  c_args: ['-w', '-fopenmp-simd', '-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math',
    '-fno-strict-aliasing', '-fwrapv', '-fno-sanitize=undefined', '-g0'],
  include_directories: private_include,
  gnu_symbol_visibility: 'hidden',
  pic: true)
library_deps += declare_dependency(link_with: loops)
