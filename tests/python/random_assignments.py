"""Random programs of views, assignments and launches on tensors with random layouts.

Each runs on NumPy arrays, eagerly, and twice under jit. The arguments are the first seed and the
number of seeds. Any number of ranks may run it.
"""

import sys

import numpy as np

import tessera as ts
from tessera import Region, dist, read_write

MESH = dist.mesh(("a", "b"), (2, 3))
LAYOUTS = [None, None, "*,*", "a,*", "*,b", "a,b", "b+a,*"]


def add_one(x: Region[read_write]):
    x += 1


ADD_ONE = ts.task(add_one)


def run(seed, tensors):
    random, tensors = np.random.default_rng(seed), list(tensors)
    is_numpy, side = isinstance(tensors[0], np.ndarray), len(tensors[0])

    def window(x, rows):
        start = int(random.integers(side - rows + 1))
        return (x if random.random() < 0.7 else x.T)[start : start + rows][
            :: random.choice([1, -1])
        ]

    for _ in range(8):
        x, y, z = (tensors[n] for n in random.integers(len(tensors), size=3))
        rows, choice = int(random.integers(1, side + 1)), random.integers(11)
        if choice == 0:
            tensors.append(x - y.T * 2)
        elif choice == 1:
            tensors.append(x.copy())
        elif choice == 2:
            tensors.append(x.T[::-1])
        elif choice == 3:
            window(x, rows)[...] = window(y, rows) + window(z, rows)
        elif choice == 4:
            window(x, rows).__isub__(window(y, rows))
        elif choice == 5:
            x[x > y] = rows
        elif choice == 6:
            x[random.permutation(side)[:rows]] = y[:, random.integers(side, size=rows)].T
        elif choice == 7:
            x -= y.sum(int(random.integers(2)))
        elif choice == 8:
            (np if is_numpy else ts).fill_diagonal(window(x, rows), y[0, :rows] + 1)
        elif choice == 9:
            for row, column in random.integers(side, size=(12, 2)).tolist():
                x[row, column] += y[column, row]
                z[row] -= x[column]
        elif is_numpy:
            add_one(window(x, rows))
        else:
            ADD_ONE(window(x, rows))
    return tensors[3:]


def check(seed):
    random = np.random.default_rng(seed)
    side = int(random.choice([3, 7, 70]))
    arrays = [random.integers(-9, 9, (side, side)) for _ in range(3)]
    layouts = [LAYOUTS[n] for n in random.integers(len(LAYOUTS), size=3)]
    compiled = ts.jit(lambda *tensors: run(seed, tensors))
    for function in lambda *tensors: run(seed, tensors), compiled:
        wanted = [array.copy() for array in arrays]
        given = [
            dist.shard(a, how, MESH) if how else ts.asarray(a)
            for a, how in zip(arrays, layouts, strict=True)
        ]
        for _ in range(2 if function is compiled else 1):
            pairs = zip([*function(*given), *given], [*run(seed, wanted), *wanted], strict=True)
            for tensor, array in pairs:
                np.testing.assert_array_equal(np.asarray(tensor), array, f"seed {seed}")
        for tensor, layout in zip(given, layouts, strict=True):
            assert layout in (None, tensor.layout), (seed, layout, tensor.layout)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
