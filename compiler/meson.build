library_sources += files('tile/build.c', 'tile/elementwise.c', 'tile/finish.c', 'tile/frame.c',
  'tile/ir.c', 'tile/mlir.c', 'tile/parse.c', 'tile/text.c', 'tile/verify.c')
library_sources += files('backends/cc.c', 'backends/printer.c', 'backends/task.c')
library_sources += files('backends/cpu/folds.c', 'backends/cpu/move.c', 'backends/cpu/nests.c',
  'backends/cpu/plan.c', 'backends/cpu/products.c', 'backends/cpu/source.c',
  'backends/cpu/target.c', 'backends/cpu/windows.c')
library_sources += files('backends/gpu/access.c', 'backends/gpu/check.c', 'backends/gpu/epilogue.c',
  'backends/gpu/languages.c', 'backends/gpu/layout.c', 'backends/gpu/pipeline.c',
  'backends/gpu/products.c', 'backends/gpu/source.c', 'backends/gpu/sum.c', 'backends/gpu/target.c')
library_sources += files('backends/tool.c', 'backends/tile_ir/bytecode.c',
  'backends/tile_ir/functions.c', 'backends/tile_ir/lower.c', 'backends/tile_ir/memory.c',
  'backends/tile_ir/target.c')
library_sources += custom_target('tile-preludes',
  input: files('backends/prelude/cpu.h', 'backends/prelude/cpu_tiles.h',
    'backends/prelude/cuda.h',
    'backends/prelude/cuda_mma.h', 'backends/prelude/hip.h', 'backends/prelude/hip_mfma.h',
    'backends/prelude/opencl.h', 'backends/prelude/parts.h', 'backends/prelude/scalar.h'),
  output: 'tile_preludes.c',
  command: [embed, 'tile_preludes', '@INPUT@'],
  capture: true)
subdir('buffer')
subdir('graph')
subdir('library')
subdir('schedule')
subdir('operations')
subdir('tensor')
