"""Seeded random time steps of stencils, with random layouts, against NumPy.

Usage: random_stencils.py FIRST COUNT

A program updates three fields of one shape, in the many ways that users write. It runs eagerly or
under `jit`, on grids of two sizes. Its gradient is compared with that of the precompiled loops. All
arithmetic is exact. A failure prints the program.
"""

import random
import sys

import numpy as np

import tessera as ts
from tessera import dist

SHAPES = [(70001,), (257, 300), (70, 1100), (1500, 45), (3, 130, 200), (140, 3, 170)]
SPLIT_SHAPES = [(301,), (50, 131), (97, 70), (2, 41, 99)]
MESHES = [(("a",), (3,)), (("a", "b"), (2, 2))]
TYPES = ["float64", "float32", "int32", "int64"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.axes, self.grid = self.random.choice(MESHES)
        self.is_split = self.random.random() < 0.6
        self.shape = self.random.choice(SPLIT_SHAPES if self.is_split else SHAPES)
        self.has_gradient = self.is_split and self.random.random() < 0.3
        self.types = self.random.choices(TYPES[:1] if self.has_gradient else TYPES, k=2)
        self.specs = [self.spec()] * 3
        if self.random.random() < 0.2:
            self.specs[2] = self.spec()

    def spec(self):
        parts = [[] for _ in self.shape]
        for axis in self.axes:
            self.random.choice(parts).append(axis)
        return ",".join("+".join(part) or "*" for part in parts)

    def box(self, margins):
        starts = [self.random.randint(0, margin) for margin in margins]
        pairs = zip(starts, margins, strict=True)
        return ", ".join(f"{start}:{start - margin or ''}" for start, margin in pairs)

    def widths(self, margins):
        return [(before := self.random.randint(0, margin), margin - before) for margin in margins]

    def term(self, margins):
        """An expression whose extents are smaller than the fields' by these margins."""
        field, other = self.random.choices("uuvw", k=2)
        box, dim = self.box(margins), self.random.randrange(len(margins))
        line = ", ".join(":" if d == dim else "1:2" for d in range(len(margins)))
        wider = [max(margin - (d == dim), 0) for d, margin in enumerate(margins)]
        return self.random.choice(
            [f"{field}[{box}]"] * 9
            + [f"xp.diff({field}[{self.box(wider)}], axis={dim})"] * 3 * (margins[dim] > 0)
            + [
                f"xp.maximum({field}, {other})[{box}]",
                f"xp.where({field}[{self.box(margins)}] > 0, {other}[{box}], 1)",
                f"xp.broadcast_to({field}[{line}], u.shape)[{box}]",
                f"xp.indices(u.shape, u.dtype)[{dim}][{box}] % 3",
                f"table[({field}[{box}] > 0) * 1 + ({other}[{box}] > 1)]",
                f"{field}[{box}] // (abs({other}[{box}]) + 1)",
                self.random.choice([f"xp.flip({field}, -1)[{box}]", f"xp.roll(u, 1, 0)[{box}]"]),
            ]
        )

    def step(self):
        margins = [self.random.choice([0, 1, 2, 2, 3]) if n > 3 else 0 for n in self.shape]
        terms = " - ".join(self.term(margins) for _ in range(self.random.randint(2, 3)))
        field, box, last = self.random.choice("uuv"), self.box(margins), len(margins) - 1
        padded = f"xp.pad({terms}, {self.widths(margins)}"
        return self.random.choice(
            [f"{field}[{box}] = {terms}"] * 4
            + [f"{field}[{box}] += ({terms}).astype({field}.dtype)"] * 3
            + [f"{field} = {field} - {padded}, constant_values={self.random.randrange(2)})"] * 3
            + [
                f"{field} = {padded}, 'edge')",
                f"{field}[...] = xp.where(w > 0, {padded}), {field})",
                f"new = {field}.copy(); new[{box}] = {terms}; u, v = new, u",
                f"{field}[{box}][{self.term(margins)} > 1] = 0",
                f"{field} = xp.concatenate([u[..., :1], (u[..., 1:] - v[..., :-1])], {last})",
                self.random.choice([f"{field}[0] = {field}[1]", f"{field}[..., -1] = 2"]),
                f"kept.append({self.random.choice([terms, f'({terms}).max({last})', 'u.copy()'])})",
            ]
        )

    def write(self):
        steps = [self.step() for _ in range(self.random.randint(1, 3))]
        return (
            "def program(u, v, w):\n    kept, table = [], xp.asarray([2, -1, 1], u.dtype)\n"
            f"    for _ in range({6 // len(steps)}):\n"
            + "".join(f"        {step}\n" for step in steps)
            + f"    return [{self.random.choice(['u', 'u, v', 'v.sum(0, float)'])}, *kept]\n"
        )


def gradient_of(program):
    def loss(*fields):
        return sum(abs(x).sum() for x in program(*(x.copy() for x in fields)))

    return lambda *fields: list(ts.grad(loss, (0, 1, 2))(*fields))


def check(seed):
    writer, numbers = Writer(seed), np.random.default_rng(seed)
    text, mesh = writer.write(), dist.mesh(writer.axes, writer.grid)
    scopes = {"xp": np}, {"xp": ts}
    for scope in scopes:
        exec(compile(text, f"seed{seed}.py", "exec"), scope)
    theirs, ours = (scope["program"] for scope in scopes)
    if writer.has_gradient:
        ours = gradient = gradient_of(ours)
        theirs = lambda *arrays: gradient(*map(ts.asarray, arrays))  # noqa: E731
    ours = ts.jit(ours) if seed % 4 else ours
    try:
        for more in (0, 0) if seed % 3 else (0, 5, 14):
            shape = [n + more * (n > 3) for n in writer.shape]
            arrays = [numbers.integers(-3, 4, shape).astype(writer.types[n % 2]) for n in range(3)]
            tensors = [
                dist.shard(x, spec, mesh) if writer.is_split else ts.asarray(x)
                for x, spec in zip(arrays, writer.specs, strict=True)
            ]
            for result, wanted in zip(
                ours(*tensors) + tensors, theirs(*arrays) + arrays, strict=True
            ):
                np.testing.assert_array_equal(np.asarray(result), np.asarray(wanted), strict=True)
    except Exception as error:
        layouts = f" as {writer.specs} on {writer.grid}" * writer.is_split
        error.add_note(f"seed {seed}: {writer.types} of {shape}{layouts}\n{text}")
        raise


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
