// The operations of the dialects tessera.graph, tessera.schedule and tessera.tile. MLIR takes what is
// before the first dot as the dialect, so they are defined as one. To verify a dump with MLIR 19:
//
//     mlir-opt --irdl-file=tessera.irdl.mlir dump.mlir
//
// IRDL gives one type to all the values of a variadic list, so a list of mixed types is a row of
// optional values. Past the sixteenth, the values that a loop carries must have one type to verify.
irdl.dialect @tessera {
  // Graph IR; see graph/graph.h.
  irdl.type @graph.results
  irdl.operation @graph.value {
    %0 = irdl.base "!builtin.tensor"
    irdl.results(%0)
  }
  irdl.operation @graph.iota {
    %0 = irdl.base "!builtin.tensor"
    irdl.results(%0)
  }
  irdl.operation @graph.map {
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any
    irdl.operands(optional %0, optional %1, variadic %2)
    %results = irdl.base "!builtin.tensor"
    irdl.results(%results)
    %function = irdl.base "#builtin.string"
    irdl.attributes {"function" = %function}
  }
  irdl.operation @graph.convert {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @graph.bitcast {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @graph.real {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @graph.imag {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @graph.reshape {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @graph.complex {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    irdl.operands(%0, %0)
    irdl.results(%1)
  }
  irdl.operation @graph.view {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%1)
    irdl.attributes {"maps" = %2}
  }
  irdl.operation @graph.update {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "#builtin.array"
    irdl.operands(%0, %1)
    irdl.results(%0)
    irdl.attributes {"maps" = %2}
  }
  irdl.operation @graph.gather {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "!builtin.tensor"
    %3 = irdl.base "#builtin.array"
    irdl.operands(%0, variadic %1)
    irdl.results(%2)
    irdl.attributes {"maps" = %3}
  }
  irdl.operation @graph.scatter {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "!builtin.tensor"
    %3 = irdl.base "#builtin.array"
    irdl.operands(%0, %1, variadic %2)
    irdl.results(%0)
    irdl.attributes {"maps" = %3}
  }
  irdl.operation @graph.reduce {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "#builtin.string"
    %3 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%1)
    irdl.attributes {"function" = %2, "axes" = %3}
  }
  irdl.operation @graph.scan {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "#builtin.string"
    %2 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%0)
    irdl.attributes {"function" = %1, "axes" = %2}
  }
  irdl.operation @graph.contract {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "!builtin.tensor"
    %3 = irdl.base "#builtin.array"
    irdl.operands(%0, %1)
    irdl.results(%2)
    irdl.attributes {"maps" = %3}
  }
  irdl.operation @graph.call {
    %operands = irdl.base "!builtin.tuple"
    irdl.operands(%operands)
    %results = irdl.base @tessera::@graph.results
    irdl.results(%results)
    %name = irdl.base "#builtin.string"
    irdl.attributes {"name" = %name}
  }
  irdl.operation @graph.result {
    %0 = irdl.base @tessera::@graph.results
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "#builtin.integer"
    irdl.operands(%0)
    irdl.results(%1)
    irdl.attributes {"number" = %2}
  }
  irdl.operation @graph.shard {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "#builtin.string"
    irdl.operands(%0)
    irdl.results(%0)
    irdl.attributes {"layout" = %1}
  }
  irdl.operation @graph.mark {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "#builtin.string"
    irdl.operands(%0)
    irdl.results(%0)
    irdl.attributes {"mark" = %1}
  }

  // Schedule IR; see schedule/schedule.h.
  irdl.type @schedule.buffer
  irdl.type @schedule.element
  irdl.operation @schedule.program {
    %0 = irdl.base "#builtin.string"
    %1 = irdl.region with size 1
    irdl.regions(%1)
    irdl.attributes {"name" = %0}
  }
  irdl.operation @schedule.slot {
    %0 = irdl.base @tessera::@schedule.buffer
    %1 = irdl.base "#builtin.string"
    %2 = irdl.base "#builtin.type"
    %3 = irdl.base "#builtin.string"
    irdl.results(%0)
    irdl.attributes {"kind" = %1, "type" = %2, "layout" = %3}
  }
  irdl.operation @schedule.kernel {
    %0 = irdl.base @tessera::@schedule.buffer
    %1 = irdl.base "#builtin.string"
    %2 = irdl.base "#builtin.array"
    %3 = irdl.base "#builtin.array"
    %4 = irdl.region with size 1
    irdl.operands(variadic %0)
    irdl.regions(%4)
    irdl.attributes {"name" = %1, "extents" = %2, "privileges" = %3}
  }
  irdl.operation @schedule.term {
    %0 = irdl.base @tessera::@schedule.element
    %1 = irdl.base "#builtin.string"
    irdl.operands(variadic %0)
    irdl.results(%0)
    irdl.attributes {"op" = %1}
  }
  irdl.operation @schedule.results {
    %0 = irdl.base @tessera::@schedule.buffer
    irdl.operands(variadic %0)
  }

  // Tile IR; see tile/ir.h.
  irdl.operation @tile.kernel {
    %0 = irdl.base "#builtin.string"
    %1 = irdl.region with size 1
    irdl.regions(%1)
    irdl.attributes {"name" = %0}
  }
  irdl.operation @tile.tensor {
    %0 = irdl.base "!builtin.memref"
    %1 = irdl.base "#builtin.string"
    %2 = irdl.base "#builtin.string"
    irdl.results(%0)
    irdl.attributes {"name" = %1, "privilege" = %2}
  }
  irdl.operation @tile.scalar {
    %0 = irdl.any
    %1 = irdl.base "#builtin.string"
    irdl.results(%0)
    irdl.attributes {"name" = %1}
  }
  irdl.operation @tile.parameter {
    %0 = irdl.base "#builtin.string"
    irdl.attributes {"name" = %0}
  }
  irdl.operation @tile.constant {
    %0 = irdl.any
    irdl.results(%0)
  }
  irdl.operation @tile.extent {
    %0 = irdl.base "!builtin.memref"
    %1 = irdl.is i64
    %2 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%1)
    irdl.attributes {"axes" = %2}
  }
  irdl.operation @tile.origin {
    %0 = irdl.base "!builtin.memref"
    %1 = irdl.is i64
    %2 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%1)
    irdl.attributes {"axes" = %2}
  }
  irdl.operation @tile.iota {
    %0 = irdl.base "!builtin.tensor"
    irdl.results(%0)
  }
  irdl.operation @tile.map {
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any
    irdl.operands(optional %0, optional %1, variadic %2)
    %results = irdl.any
    irdl.results(%results)
    %function = irdl.base "#builtin.string"
    irdl.attributes {"function" = %function}
  }
  irdl.operation @tile.convert {
    %0 = irdl.any
    %1 = irdl.any
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @tile.bitcast {
    %0 = irdl.any
    %1 = irdl.any
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @tile.reshape {
    %0 = irdl.any
    %1 = irdl.any
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @tile.broadcast {
    %0 = irdl.any
    %1 = irdl.base "!builtin.tensor"
    irdl.operands(%0)
    irdl.results(%1)
  }
  irdl.operation @tile.transpose {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%1)
    irdl.attributes {"axes" = %2}
  }
  irdl.operation @tile.slice {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "#builtin.array"
    %3 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%1)
    irdl.attributes {"offsets" = %2, "steps" = %3}
  }
  irdl.operation @tile.reduce {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "#builtin.string"
    %3 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%1)
    irdl.attributes {"function" = %2, "axes" = %3}
  }
  irdl.operation @tile.scan {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "#builtin.string"
    %2 = irdl.base "#builtin.array"
    irdl.operands(%0)
    irdl.results(%0)
    irdl.attributes {"function" = %1, "axes" = %2}
  }
  irdl.operation @tile.mma {
    %0 = irdl.base "!builtin.tensor"
    %1 = irdl.base "!builtin.tensor"
    %2 = irdl.base "!builtin.tensor"
    irdl.operands(%0, %1, %2)
    irdl.results(%2)
  }
  irdl.operation @tile.load {
    %0 = irdl.base "!builtin.memref"
    %1 = irdl.is i64
    %2 = irdl.any
    %3 = irdl.any
    irdl.operands(%0, variadic %1, %2)
    irdl.results(%3)
  }
  irdl.operation @tile.store {
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any  %3 = irdl.any  %4 = irdl.any  %5 = irdl.any
    %6 = irdl.any  %7 = irdl.any  %8 = irdl.any  %9 = irdl.any  %10 = irdl.any  %11 = irdl.any
    %12 = irdl.any  %13 = irdl.any  %14 = irdl.any  %15 = irdl.any
    irdl.operands(optional %0, optional %1, optional %2, optional %3, optional %4, optional %5,
      optional %6, optional %7, optional %8, optional %9, optional %10, optional %11,
      optional %12, optional %13, optional %14, variadic %15)
  }
  irdl.operation @tile.gather {
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any  %3 = irdl.any  %4 = irdl.any  %5 = irdl.any
    %6 = irdl.any  %7 = irdl.any  %8 = irdl.any  %9 = irdl.any  %10 = irdl.any  %11 = irdl.any
    %12 = irdl.any  %13 = irdl.any  %14 = irdl.any  %15 = irdl.any
    irdl.operands(optional %0, optional %1, optional %2, optional %3, optional %4, optional %5,
      optional %6, optional %7, optional %8, optional %9, optional %10, optional %11,
      optional %12, optional %13, optional %14, variadic %15)
    %results = irdl.any
    irdl.results(%results)
  }
  irdl.operation @tile.scatter {
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any  %3 = irdl.any  %4 = irdl.any  %5 = irdl.any
    %6 = irdl.any  %7 = irdl.any  %8 = irdl.any  %9 = irdl.any  %10 = irdl.any  %11 = irdl.any
    %12 = irdl.any  %13 = irdl.any  %14 = irdl.any  %15 = irdl.any
    irdl.operands(optional %0, optional %1, optional %2, optional %3, optional %4, optional %5,
      optional %6, optional %7, optional %8, optional %9, optional %10, optional %11,
      optional %12, optional %13, optional %14, variadic %15)
  }
  irdl.operation @tile.shared {
    %0 = irdl.base "!builtin.memref"
    irdl.results(%0)
  }
  irdl.operation @tile.copy {
    %0 = irdl.base "!builtin.memref"
    %1 = irdl.is i64
    %2 = irdl.any
    %3 = irdl.base "!builtin.memref"
    irdl.operands(%0, variadic %1, %2, %3)
  }
  irdl.operation @tile.barrier {
  }
  irdl.operation @tile.assert {
    %0 = irdl.is i1
    irdl.operands(%0)
  }
  irdl.operation @tile.inline_ptx {
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any  %3 = irdl.any  %4 = irdl.any  %5 = irdl.any
    %6 = irdl.any  %7 = irdl.any  %8 = irdl.any  %9 = irdl.any  %10 = irdl.any  %11 = irdl.any
    %12 = irdl.any  %13 = irdl.any  %14 = irdl.any  %15 = irdl.any
    irdl.operands(optional %0, optional %1, optional %2, optional %3, optional %4, optional %5,
      optional %6, optional %7, optional %8, optional %9, optional %10, optional %11,
      optional %12, optional %13, optional %14, variadic %15)
    %results = irdl.any
    irdl.results(optional %results)
    %text = irdl.base "#builtin.string"
    irdl.attributes {"text" = %text}
  }
  irdl.operation @tile.grid {
    %0 = irdl.is i64
    %1 = irdl.region with size 1
    irdl.regions(%1)
    irdl.operands(variadic %0)
  }
  irdl.operation @tile.for {
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any  %3 = irdl.any  %4 = irdl.any  %5 = irdl.any
    %6 = irdl.any  %7 = irdl.any  %8 = irdl.any  %9 = irdl.any  %10 = irdl.any  %11 = irdl.any
    %12 = irdl.any  %13 = irdl.any  %14 = irdl.any  %15 = irdl.any
    irdl.operands(optional %0, optional %1, optional %2, optional %3, optional %4, optional %5,
      optional %6, optional %7, optional %8, optional %9, optional %10, optional %11,
      optional %12, optional %13, optional %14, variadic %15)
    %16 = irdl.any  %17 = irdl.any  %18 = irdl.any  %19 = irdl.any  %20 = irdl.any  %21 = irdl.any
    %22 = irdl.any  %23 = irdl.any  %24 = irdl.any  %25 = irdl.any  %26 = irdl.any  %27 = irdl.any
    %28 = irdl.any  %29 = irdl.any  %30 = irdl.any  %31 = irdl.any
    irdl.results(optional %16, optional %17, optional %18, optional %19, optional %20, optional %21,
      optional %22, optional %23, optional %24, optional %25, optional %26, optional %27,
      optional %28, optional %29, optional %30, variadic %31)
    %body = irdl.region with size 1
    irdl.regions(%body)
  }
  irdl.operation @tile.if {
    %operands = irdl.is i1
    irdl.operands(%operands)
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any  %3 = irdl.any  %4 = irdl.any  %5 = irdl.any
    %6 = irdl.any  %7 = irdl.any  %8 = irdl.any  %9 = irdl.any  %10 = irdl.any  %11 = irdl.any
    %12 = irdl.any  %13 = irdl.any  %14 = irdl.any  %15 = irdl.any
    irdl.results(optional %0, optional %1, optional %2, optional %3, optional %4, optional %5,
      optional %6, optional %7, optional %8, optional %9, optional %10, optional %11,
      optional %12, optional %13, optional %14, variadic %15)
    %body = irdl.region with size 1
    %other = irdl.region with size 1
    irdl.regions(%body, %other)
  }
  irdl.operation @tile.yield {
    %0 = irdl.any  %1 = irdl.any  %2 = irdl.any  %3 = irdl.any  %4 = irdl.any  %5 = irdl.any
    %6 = irdl.any  %7 = irdl.any  %8 = irdl.any  %9 = irdl.any  %10 = irdl.any  %11 = irdl.any
    %12 = irdl.any  %13 = irdl.any  %14 = irdl.any  %15 = irdl.any
    irdl.operands(optional %0, optional %1, optional %2, optional %3, optional %4, optional %5,
      optional %6, optional %7, optional %8, optional %9, optional %10, optional %11,
      optional %12, optional %13, optional %14, variadic %15)
  }
}
