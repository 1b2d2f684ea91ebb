"""Seeded random array programs, with random layouts, against NumPy.

Usage: random_programs.py FIRST COUNT [gpu]

A program is lines of Python that make, view and assign variables. Each runs in NumPy, eagerly, and
twice under `jit`. A failure prints the program.
"""

import random
import sys

import numpy as np
from support import random_spec

import tessera as ts
from tessera import dist

MESHES = [(("a",), (3,)), (("a", "b"), (2, 2)), (("a", "b"), (3, 2))]


class Writer:
    """It runs each line in NumPy as it writes it, and keeps those that NumPy takes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.axes, self.grid = self.random.choice(MESHES)
        self.extents = self.random.choice([(1, 4, 7), (2, 5, 6), (3, 19, 23), (2, 67, 70)])
        shapes = [self.shape() for _ in range(2)]
        numbers = np.random.default_rng(seed)
        self.inputs = [numbers.standard_normal(shapes[i % 2]) for i in range(3)]
        self.specs = [
            self.spec(x.ndim) if self.random.random() < 0.7 else None for x in self.inputs
        ]
        self.values = {f"v{i}": x.copy() for i, x in enumerate(self.inputs)}
        self.lines = []

    def shape(self):
        dims = self.random.randint(1, 3 if self.extents[1] > 20 else 4)
        shape = [self.random.choice(self.extents) for _ in range(dims)]
        return shape if np.prod(shape) < 50_000 else shape[1:]

    def spec(self, dims):
        return random_spec(self.random, self.axes, dims)

    def subscripts(self, shape):
        def one(n):
            a, b = sorted(self.random.randint(0, n) for _ in range(2))
            return self.random.choice(
                [":", ":", "1:", ":-1", "::-1", "::2", f"{a}:{b}", f"{b}:{a}:-2", str(a - 1)]
            )

        return ", ".join([*map(one, shape), "..."])

    def line(self):
        choose = self.random.choice
        x, y = (choose(list(self.values)) for _ in range(2))
        shape, new = self.values[x].shape, f"v{len(self.values)}"
        axis = self.random.randrange(len(shape) or 1)
        length = shape[axis] if shape else 1
        picks = [self.random.randint(-length, length) for _ in range(self.random.randint(1, 5))]
        order = self.random.sample(range(len(shape)), len(shape))
        here, there = self.subscripts(shape), self.subscripts(self.values[y].shape)
        made = [
            *(f"{x} {symbol} {y}" for symbol in "+-*"),
            *(f"{x} @ {y} / 8", f"{x} @ xp.swapaxes({y}, -1, -2) / 8"),
            *(f"xp.tanh({x}) + 0.5", f"xp.where({x} > 0.3, {y}, -{x})", f"{x} / (2 + abs({y}))"),
            *(f"{x}[{here}]", f"{x}[{here}] + {y}[{there}]", f"xp.transpose({x}, {order})"),
            *(f"{x}.{name}({axis}, keepdims={choose([True, False])})" for name in ("mean", "max")),
            *(
                f"{x} - {x}.min({axis}, keepdims=True)",
                f"{x}.cumsum({axis}) / 8",
                f"{x} * {y}.std()",
            ),
            *(f"xp.roll({x}, {picks[0]}, {axis})", f"xp.concatenate([{x}, {y}], {axis})"),
            *(f"xp.take({x}, {picks}, {axis})", f"xp.sort({x}, {axis})", f"xp.pad({x}, 1, 'edge')"),
            *(f"{x}.reshape({length}, -1) * 2", f"xp.stack([{x}, {x} * 3], {axis})"),
            f"lay_out({x}, {self.spec(len(shape))!r})",
        ]
        assigned = [
            *(f"{x}[{here}] {symbol}= {y}[{there}]" for symbol in ("", "+", "-")),
            *(f"{x}[{here}] = 0.25", f"{x} *= xp.cos({y})", f"{x}[1:] += {x}[:-1]"),
            *(f"{x}[{picks}] = {y}[{there}]", f"{x}[{picks}] += 1.5", f"{x}[{x} < -0.7] = 0.1"),
        ]
        if self.random.random() < 0.3:
            return choose(assigned)
        return f"{new} = {choose(made)}"

    def write(self, count):
        while len(self.lines) < count:
            line, scope = self.line(), self.values | {"xp": np, "lay_out": lambda x, _: x.copy()}
            try:
                exec(line, scope)
            except (ValueError, IndexError, TypeError):
                continue
            name = f"v{len(self.values)}"
            if name in scope:
                value = scope[name]
                if (
                    not isinstance(value, np.ndarray)
                    or not 0 < value.size < 200_000
                    or value.ndim > 5
                ):
                    continue
                self.values[name] = value
            self.lines.append(line)
        kept = [name for name in self.values if self.random.random() < 0.4]
        body = [*self.lines, f"return [{', '.join([*kept, list(self.values)[-1]])}]"]
        return "def program(v0, v1, v2):\n" + "".join(f"    {line}\n" for line in body)


def check(seed):
    writer = Writer(seed)
    text = writer.write(10)
    mesh = dist.mesh(writer.axes, writer.grid)
    theirs = {"xp": np, "lay_out": lambda x, _: x.copy()}
    ours = {"xp": ts, "lay_out": lambda x, spec: dist.shard(x, spec, mesh)}
    for scope in theirs, ours:
        exec(compile(text, f"seed{seed}.py", "exec"), scope)
    try:
        for program, calls in (ours["program"], 1), (ts.jit(ours["program"]), 2):
            arrays = [x.copy() for x in writer.inputs]
            tensors = [
                ts.asarray(x) if spec is None else dist.shard(x, spec, mesh)
                for x, spec in zip(arrays, writer.specs, strict=True)
            ]
            for _ in range(calls):
                expected = [x.copy() for x in theirs["program"](*arrays)]
                results = program(*tensors)
                for result, wanted in zip(results + tensors, expected + arrays, strict=True):
                    assert result.shape == wanted.shape
                    np.testing.assert_allclose(np.asarray(result), wanted, 1e-8, 1e-9)
    except Exception as error:
        shapes = [x.shape for x in writer.inputs]
        error.add_note(f"seed {seed}: {shapes} as {writer.specs} on {writer.grid}\n{text}")
        raise


if __name__ == "__main__":
    if sys.argv[3:] == ["gpu"] and not ts.runtime.has_gpu():
        sys.exit(77)
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        check(seed)
