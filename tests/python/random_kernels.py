"""Seeded random kernels against a NumPy model.

Usage: random_kernels.py VARIANT FIRST_SEED COUNT

VARIANT is cpu, ptx, tile_ir, hip or opencl. A name such as sm_90 or gfx942 only compiles the
kernels into the cache, which lets a host that has no tileiras run them through tile_ir.

A kernel's source runs twice: compiled, and as plain Python with the stand-ins of `MODEL`. Its
values are small whole numbers, so every type holds them exactly, and the results must be equal.
"""

import itertools
import linecache
import random
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

import tessera as ts

TYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64}
STORED = TYPES | {"f16": np.float16, "i8": np.int8, "i16": np.int16}


class Padded:
    """A tensor in the model. Outside it, loads give a fixed value and stores are dropped."""

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def places(self, key):
        if any(isinstance(part, slice) for part in key):
            key = np.ix_(*(np.arange(part.start, part.stop, part.step) for part in key))
        rows, columns = np.broadcast_arrays(*key)
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        return inside, (rows[inside], columns[inside])

    def __getitem__(self, key, outside=0):
        inside, places = self.places(key)
        result = np.full(inside.shape, outside, self.dtype)
        result[inside] = self.array[places]
        return result

    def __setitem__(self, key, value):
        inside, places = self.places(key)
        self.array[places] = np.broadcast_to(value, inside.shape)[inside]


def model_load(x, index, shape, outside, **hints):
    return x.__getitem__([slice(i, i + n) for i, n in zip(index, shape, strict=True)], outside)


def model_scatter(x, index, value, mask, combine):
    inside, places = x.places(np.broadcast_arrays(*index, value, mask)[:2])
    kept = np.broadcast_to(np.where(mask, value, 0), inside.shape)[inside]
    np.add.at(x.array, places, kept.astype(x.dtype))


def model_grid(shape, steps, **hints):
    return itertools.product(*(range(0, n, step) for n, step in zip(shape, steps, strict=True)))


class ModelAllocator(dict):
    def __missing__(self, dtype):
        return lambda *shape, **hints: np.zeros(shape, dtype)


MODEL: dict[str, Any] = STORED | {
    "kernel": lambda function: function,
    "mut": None,
    "tile": SimpleNamespace(
        grid=model_grid,
        range=lambda *bounds, stages: range(*bounds),
        arange=np.arange,
        load=model_load,
        scatter=model_scatter,
        mma=lambda a, b: a.astype(np.float64) @ b,
    ),
    "tshared": SimpleNamespace(alloc=ModelAllocator()),
    "op": SimpleNamespace(inline_ptx=lambda text, dtype, fallback: fallback),
    "cp_async": np.copyto,
    "tbarrier": lambda: None,
}


class Generator:
    """Writes one kernel. Its variables have the tile's shape and one type, and lie in [-8, 8]."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        sides = self.pick([[1, 2, 3, 5, 7, 12, 17, 33], [16, 32, 64], [1, 4, 64, 128]])
        self.rows, self.columns = self.pick(sides), self.pick(sides)
        self.type = self.pick(list(TYPES))
        self.lines, self.buffers, self.indices = [], [], ["i", "j"]

    def window(self, rows, columns, step=1):
        i, j = (f"{self.pick(self.indices)} + {self.pick([0, 0, 0, 1, -2])}" for _ in range(2))
        return f"{i} : {i} + {rows}, {j} : {j} + {columns * step} : {step}"

    def leaf(self):
        shape, tensor = f"({self.rows}, {self.columns})", self.pick("XY")
        return self.pick(
            [
                *"abcabc",
                f"{tensor}[{self.window(self.rows, self.columns)}]",
                f"{tensor}[{self.window(self.rows, self.columns, 2)}]",
                f"{tensor}[{self.window(self.columns, self.rows)}].T",
                f"tile.load({tensor}, (i - 1, j + 3), {shape}, outside=5, prefetch=1)",
                f"{tensor}[i + a.astype(i64), j + b.astype(i32)]",
                "((rows * 3 + columns) % 7)",
            ]
        )

    def expression(self, depth):
        if not depth:
            return f"{self.leaf()}.astype({self.type})"
        x, y, z = (self.expression(self.random.randrange(depth)) for _ in range(3))
        axis, fold = self.pick([0, 1, -1]), self.pick(["sum", "max", "min"])
        result = self.pick(
            [
                f"{x} {self.pick('+-*')} {y}",
                f"{x} // (np.abs({y}) + 1)",
                f"np.{self.pick(['maximum', 'minimum'])}({x}, {y})",
                f"np.where(({x} {self.pick(['<', '>=', '==', '!='])} {y}) | (rows > j), {z}, {x})",
                f"{x} + np.{fold}({y}, axis={axis}, keepdims=True)",
                f"{x} - np.{fold}({y})",
                f"{x} + np.argmax({y}, axis=1)[:, None]",
                f"{x} * np.any({y} > 6, axis=0)",
                f"np.cumsum({x}, axis={axis})",
                f"{x}[::-1] + {y}[:, -1:]",
                f"{x}.reshape({self.columns}, {self.rows}).T",
                f"np.sign({x}) * np.clip({y}, -3, 4)",
                f"np.floor(np.sqrt(np.abs({x}).astype(f32) + 0.5))",
                f"np.floor(np.exp({x}.astype(f32) / 3) + 0.13)",
                f"mix({x}, {y}, {self.pick(self.indices)})",
                f"{x} if {self.condition()} else {y}",
            ]
        )
        return f"wrap({result})"

    def condition(self):
        index = self.pick(self.indices)
        return self.pick([f"{index} % 3 == 0", "np.sum(a) > 0", f"i < 9 and not {index} > j"])

    def product(self, target):
        depth, dtype = self.pick([3, 16, 32, 64]), self.pick(["f16", "f16", "f32"])
        shapes = [(self.rows, depth), (depth, self.columns)]
        sources = [f"X[i : i + {self.rows}, m : m + {depth}]"]
        sources += [f"Y[m : m + {depth}, j : j + {self.columns}]"]
        lines = [f"total = {target}.astype(f32)"]
        lines += [f"for m in tile.range(0, X.shape[1], {depth}, stages={self.pick([1, 2, 3])}):"]
        operands = [f"{source}.astype({dtype})" for source in sources]
        if self.pick([False, True]):
            for n, tensor in enumerate("XY"):
                name = f"s{len(self.buffers)}"
                layout = self.pick(["", "swizzle='xor'", "pad=8", "pad=1", "layout='col'"])
                self.buffers += [f"{name} = tshared.alloc[{tensor}.dtype](*{shapes[n]}, {layout})"]
                lines += [f"    cp_async({name}, {sources[n]})"]
                operands[n] = f"{name}.astype({dtype})"
            lines += ["    tbarrier()"]
        lines += [f"    total += tile.mma({', '.join(operands)})"]
        return [*lines, f"{target} = wrap(total)"]

    def block(self, depth):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            target, kind = self.pick("abc"), self.random.randrange(8 if depth else 5)
            if kind < 3:
                lines += [f"{target} = {self.expression(2)}"]
            elif kind == 3:
                lines += self.product(target)
            elif kind == 4:
                lines += [f"a, b, c = b, c, {self.expression(1)}"]
            elif kind == 5:
                lines += [f"if {self.condition()}:", *self.nested(depth), "else:"]
                lines += self.nested(depth)
            else:
                bounds = self.pick(["0, 3, 1", "j % 3, Y.shape[0] % 5, 2", "2, i % 4 - 1, -1"])
                self.indices.append(f"k{depth}")
                lines += [f"for k{depth} in tile.range({bounds}, stages=2):", *self.nested(depth)]
                self.indices.pop()
        return lines

    def nested(self, depth):
        return ["    " + line for line in self.block(depth - 1)]

    def source(self):
        own = f"i : i + {self.rows}, j : j + {self.columns}"
        body = [
            f"rows = tile.arange(i, i + {self.rows})[:, None]",
            f"columns = tile.arange(j, j + {self.columns})",
            f"a, b, c = wrap(X[{own}]), wrap(Y[{own}]), wrap(rows - columns)",
            *self.block(2),
            f"Z[{own}] {self.pick(['=', '+='])} (a + 2 * b + 3 * c).astype(Z.dtype)",
            "if i + j == 0:",
            "    P[0] = op.inline_ptx('mov.u32 %0, 1;', dtype=i32, fallback=0)",
            "tile.scatter(W, (a.astype(i32) + 4, columns % 3), b, mask=c > 0, combine='sum')",
        ]
        hint = self.pick(["", "", "warps=4", "warps=8", "cluster=2"])
        return "\n".join(
            [
                f"def wrap(x):\n    return (x.astype(i32) % 17 - 8).astype({self.type})",
                "def mix(x, y, n):\n    if n % 2:\n        return x - y\n    return 2 * x + y",
                "@kernel\ndef generated(X, Y, Z: mut, W: mut, P: mut):",
                *("    " + line for line in self.buffers),
                f"    for i, j in tile.grid(Z.shape, ({self.rows}, {self.columns}), {hint}):",
                *("        " + line for line in body),
            ]
        )


def check(seed, variant):
    """Returns whether the kernel ran as PTX."""
    generator = Generator(seed)
    path, source = f"<kernel {seed}>", generator.source()
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    real = {name: getattr(ts, name) for name in MODEL}
    code = compile(source, path, "exec")
    compiled, model = {"np": np} | real, {"np": np} | MODEL
    exec(code, compiled)
    exec(code, model)

    values, pick = np.random.default_rng(seed), generator.pick
    stored = pick(list(STORED.values()) + [np.float16] * 3)
    dtypes = [stored, pick([stored, stored, np.float32]), pick(list(STORED.values())), np.int32]
    is_ptx = ts.zeros(1, ts.i32)
    # The second call has other extents, so the code takes those as run-time values.
    for sides in ([1, 7, 33, 64, 72], pick([[0, 0, 5], [0, 19, 40]])):
        shapes = [(pick(sides), pick(sides)) for _ in range(3)] + [(9, 3)]
        arrays = [values.integers(-8, 9, s).astype(t) for s, t in zip(shapes, dtypes, strict=True)]
        tensors = [ts.asarray(each) for each in arrays]
        if variant.startswith(("sm_", "gfx")):
            compiled["generated"].compile(*tensors, is_ptx, arch=variant)
            continue
        compiled["generated"](*tensors, is_ptx)
        model["generated"](*map(Padded, arrays), [0])
        for tensor, array in zip(tensors, arrays, strict=True):
            np.testing.assert_array_equal(np.asarray(tensor), array, f"{shapes} {dtypes}")
    return int(np.asarray(is_ptx)[0])


def choose(variant):
    """Makes kernels run as this variant, or exits as skipped."""

    class Choose(ts.Mapper):
        def choose_variant(self, op, arch):
            return variant

    if not variant.startswith(("sm_", "gfx")):
        ts.runtime.set_mapper(Choose())
    if variant in ("ptx", "tile_ir") and not ts.runtime.has_gpu():
        sys.exit(77)


def main(variant, first, count):
    choose(variant)
    only_compiles = variant.startswith(("sm_", "gfx"))
    as_ptx = 0
    for seed in range(int(first), int(first) + int(count)):
        try:
            as_ptx += check(seed, variant)
        except BaseException:
            print(f"Seed {seed} fails:\n{Generator(seed).source()}", file=sys.stderr)
            raise
    outcome = "compile" if only_compiles else f"are right, and {as_ptx} of them ran as PTX"
    ts.print(f"{count} random kernels {outcome}")
    # ptx serves the kernels that tile_ir declines, which is all of them without tileiras.
    if variant == "tile_ir" and as_ptx == int(count):
        sys.exit(77)
    assert as_ptx == int(count) or variant != "ptx"


if __name__ == "__main__":
    main(*sys.argv[1:])
