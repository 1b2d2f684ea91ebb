"""Seeded random chains of the array functions, on all types and views, against NumPy.

Usage: random_chains.py MODE FIRST COUNT

A program is lines of Python, of which some may be in an inner function. The modes are:

    repeated          small tensors, often enough for shortcuts, eagerly and under `jit`
    large             lazily, on tensors that are too large to be computed at once
    compiled          the same tensors under `jit`
    sharded           random layouts, eagerly or under `jit`
    gradient          first and second derivatives, against differences
    sharded-gradient  first derivatives, with random layouts

NumPy also runs it with noise in each result that was rounded. That gives the tolerance, and ends
the program before a line that rounding decides. A failure prints the program.
"""

import functools
import math
import random
import re
import sys
import warnings

import numpy as np
from support import random_spec

import tessera as ts
from tessera import dist

IS_NUMPY_1 = np.__version__ < "2"
MESHES = [(("a",), (3,)), (("a", "b"), (2, 2)), (("a", "b"), (3, 2)), (("a",), (5,))]
SMALL = [(1, 3, 4), (2, 5, 6), (3, 4, 7)]  # the extents that one program draws from
LARGE = [(2, 67, 70), (3, 18, 23), (1, 4, 4100), (2, 33, 300), (3, 16, 64), (5, 17, 130)]
EXACT_TYPES = ["bool", "int8", "uint8", "int16", "uint32", "int32", "int64", "uint64"]
WIDE_TYPES = ["float64", "float64", "complex128"]
NARROW_TYPES = ["float16", "float32", "float32", "complex64"]

# Each name in braces is drawn from WORDS, or by the method of `Choices` of that name.
VIEWS = """
{x}[{here}] | {x}[{here}] | {x}[{here}] | {x}[{here}] | {x}.T | xp.transpose({x}, {order})
xp.flip({x}, {axes}) | xp.diagonal({x}, {k}, {a}, {b}) | xp.diagonal({x}, {k}, {a}, {b})
xp.broadcast_to({x}, ({n}, *{x}.shape)) | xp.broadcast_to({x}[..., :1], {y}.shape)
xp.expand_dims({x}, {a}) | xp.squeeze({x}) | xp.moveaxis({x}, {a}, {b}) | {x}.real | {x}.imag
{x}.reshape({shape}) | {x}.reshape({shape}) | {x}.ravel() | xp.rot90({x}, {k}, ({a}, {b}))
xp.array_split({x}, {n}, {a})[-1] | xp.einsum('ii...->i...', {square}) | lay_out({x}, {spec})
"""
RESULTS = """
xp.{unary}({x}) | xp.{unary}({x}) | xp.{unary}({x}) | xp.{binary}({x}, {y}) | xp.{binary}({x}, {y})
{x} {operator} {y} | {x} {operator} {y} | {x} {operator} {number} | {number} {operator} {x}
{x}[{here}] {operator} {y}[{there}] | {x} ** {n} | {x}.astype({dtype}) | {x}.copy()
xp.where({x} > {number}, {y}, {x}) | xp.where({y}, {number}, {x}) | xp.clip({x}, -1, {y})
{x} + 1j * {y} | xp.isclose({x}, {y}) | xp.nan_to_num({x}) | xp.full_like({x}, {n}) * {y}
xp.{fold}({x}, {axes}, keepdims={flag}) | xp.{fold}({x}, {axes}, keepdims={flag})
{x} - xp.{fold}({x}, {a}, keepdims=True) | xp.{pick}({x}, {axis}, keepdims={flag})
xp.cumsum({x}, {axis}) | xp.cumprod({x}, {a}) | np.maximum.accumulate({x}, axis={a})
xp.diff({x}, {n}, {a}) | xp.gradient({x}, axis={a}) | xp.trapezoid({x}, axis={a})
xp.quantile({x}, 0.25, {axis}) | xp.sort({wide}, {axis}) | xp.argsort({x}, {a}, 'stable')
xp.searchsorted(xp.sort({wide}, None), {y}, {side}) | xp.isin({x}, {y}) | {x} @ {y}
{x} @ {y}.swapaxes(-1, -2) | {x}.T @ {y} | xp.vecdot({x}, {y}, axis={a}) | xp.dot({x}, {y})
xp.tensordot({x}, {y}, ([{a}], [{b}])) | xp.outer({x}, {y}) | xp.trace({x}, {k}, {a}, {b})
xp.einsum({subscripts}, {x}, {y}) | xp.einsum({subscripts}, {x}, {y}) | xp.linalg.cross({x}, {y})
xp.convolve({x}, {y}, 'same') | xp.tril({x}, {k}) | xp.triu({x}, {k}) | xp.diag({x}, {k}).copy()
xp.roll({x}, {k}, {axis}) | xp.concatenate([{x}, {y}, {x}], {axis}) | xp.stack([{x}, {y}], {a})
xp.tile({x}, ({n}, 2)) | xp.repeat({x}, {n}, {axis}) | xp.pad({x}, ({n}, 1), {padding})
xp.take({x}, {picks}, {a}) | {x}[{fancy}] | {x}[{fancy}] | xp.meshgrid({x}, {y})[{flag}]
xp.take_along_axis({x}, xp.argsort({y}, {a}, 'stable'), {a}) | {x}[xp.argmax({y}, 0) % len({x})]
xp.bincount(({x} > 0).ravel() + 1, {x}.ravel(), **bins) + 0.0 | {x} * xp.arange({x}.shape[-1])
xp.fft.{transform}({signal}, {length}, {a}, {norm})
xp.fft.{transform}({signal}, {length}, {a}, {norm}) | xp.fft.{transforms}({signal}, axes=({a}, {b}))
xp.fft.fftshift({x}, {axes}) | xp.linalg.{factor}(definite({x}))
xp.linalg.solve(definite({x}), {y}) | xp.linalg.slogdet(definite({x}))[1] | xp.linalg.svdvals({x})
abs(xp.linalg.qr(definite({x}))[1]) | xp.linalg.norm({x}, {ord}, {a})
xp.linalg.norm({x}, {ord}, ({a}, {b}), {flag}) | xp.linalg.matrix_power({x}, {n} + 1)
nn.{activation}({real}) | nn.{row_function}({real}, {a})
nn.layer_norm({real}, {real}[{first_row}]) | nn.rms_norm({real}) | nn.{pool}({real}, 2, {n}, 1)
nn.conv({real}, {real}[:2, :, :2], None, {n}, 1) | nn.rotary({real}, {n})
nn.attention({real}, {real} / 2, xp.flip({real}), causal={flag})
nn.cross_entropy({real}, xp.argmax({real}[..., ::-1], -1)).astype({x}.dtype)
"""
UNTRACED = """
{x}[{x} > {number}] | {x}[xp.any({y}, -1)] | xp.argwhere({x})
xp.unique({x}, True, True)[{k}].ravel()
"""
ASSIGNMENTS = """
{x}[{here}] = {y}[{there}] | {x}[{here}] {update}= {y}[{there}] | {x}[{here}] = {number}
{x}[...] {update}= {y} | {x}[...] = {y} | {x}[1:] {update}= {x}[:-1] | {x}[::-1] = {x}
{x}[{fancy}] = {number} | {x}[{fancy}] {update}= {number} | {x}[{picks}] = {y}[{there}]
{x}[{fancy}] = {y}[{fancy}] | {x}[{y} > {number}] = {n} | xp.add.at({x}, ({fancy},), {n})
xp.add.at({x}, {picks}, {y}[{picks}].astype({x}.dtype)) | xp.fill_diagonal({x}[{here}], {n})
{wide}.sort({a}) | xp.einsum('ii...->i...', {square})[...] {update}= {y}[0]
xp.{binary}({y}, {y}, out={x}[...]) | {x}[xp.argmax({y}) % len({x})] {update}= {number}
xp.copyto({x}, {y}, where={y} > 0)
"""
# So many small uses move a large tensor to the host.
ELEMENTS = "for n in range(50): {x}[{element}] = {x}[{other_element}]"
WORDS = {
    "unary": """abs negative positive sign square sqrt exp expm1 exp2 log log1p log2 log10 sin cos
        tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh floor ceil trunc round conj
        angle isnan isinf isfinite signbit logical_not invert reciprocal sinc deg2rad""",
    "binary": """maximum minimum fmax fmin hypot arctan2 copysign logaddexp power logical_and
        logical_or logical_xor add subtract multiply divide""",
    "operator": "+ + - - * * / // % & | ^ << >> < <= == != > >=",
    "update": "+ + - * / | //",
    "fold": """sum sum prod mean max min any all var std count_nonzero nansum nanmean nanmax
        median ptp""",
    "pick": "argmax argmin",
    "number": "0 1 2 3 -1 -2 0.5 -1.5 2.0 True",
    "k": "-2 -1 0 0 1 2",
    "n": "1 2 2 3",
    "flag": "True False",
    "side": "'left' 'right'",
    "padding": "'constant' 'edge' 'wrap' 'reflect' 'symmetric'",
    "transform": "fft ifft rfft irfft hfft ihfft",
    "transforms": "fftn ifftn rfftn irfftn",
    "length": "None None 1 4 7",
    "norm": "None 'ortho' 'forward'",
    "factor": "inv cholesky det eigvalsh pinv",
    "ord": "1 2 -1 np.inf -np.inf",
    "activation": "relu sigmoid silu gelu",
    "row_function": "softmax log_softmax logsumexp",
    "pool": "max_pool avg_pool",
}

# NumPy's refusals, and ours of what NumPy takes. Each drops a line.
THEIR_REFUSALS = (
    ArithmeticError, AttributeError, IndexError, TypeError, ValueError, Warning,
    np.linalg.LinAlgError,
)  # fmt: skip
OUR_REFUSALS = "take complex|read-only|0 dimensions|one dimension|a matrix|not fit in"
OTHER_FOR_BOOLS = r"round|conj|square|reciprocal|angle|\*\* |power|add\.at"
OTHER_IN_NUMPY_1 = "sinc|quantile|where|clip|floor|ceil|trunc"  # in the types that they give
COSTLY = r"dot|einsum|@|conv|definite|pool|attention|diag\(|linalg"


def templates(text):
    return [each for line in text.strip().splitlines() for each in line.split(" | ")]


class Layers:
    """The functions of `nn`, in NumPy."""

    @staticmethod
    def relu(x):
        return np.maximum(x, 0)

    @staticmethod
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    @staticmethod
    def silu(x):
        return x * Layers.sigmoid(x)

    @staticmethod
    def gelu(x):
        return x * (1 + np.vectorize(math.erf, otypes=[x.dtype])(x / 2**0.5)) / 2

    @staticmethod
    def logsumexp(x, axis):
        return np.logaddexp.reduce(x, axis) + 0 * x.max(axis)

    @staticmethod
    def log_softmax(x, axis):
        return x - np.expand_dims(Layers.logsumexp(x, axis), axis)

    @staticmethod
    def softmax(x, axis):
        return np.exp(Layers.log_softmax(x, axis))

    @staticmethod
    def rms_norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    @staticmethod
    def layer_norm(x, weight):
        return Layers.rms_norm(x - x.mean(-1, keepdims=True)) * weight

    @staticmethod
    def windows(x, sizes, stride, fill):
        space = tuple(range(2, x.ndim))
        if not 0 < len(space) < 4 or not x.size:
            raise ValueError
        x = np.pad(x, [(0, 0)] * 2 + [(1, 1)] * len(space), constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(x, sizes, space)
        return windows[(slice(None), slice(None), *[slice(None, None, stride)] * len(space))]

    @staticmethod
    def max_pool(x, size, stride, _):
        windows = Layers.windows(x, [size] * (x.ndim - 2), stride, -np.inf)
        return windows.max(tuple(range(x.ndim, windows.ndim)))

    @staticmethod
    def avg_pool(x, size, stride, _):
        windows = Layers.windows(x, [size] * (x.ndim - 2), stride, 0)
        return windows.mean(tuple(range(x.ndim, windows.ndim)))

    @staticmethod
    def conv(x, weight, bias, stride, _):
        windows = Layers.windows(x, weight.shape[2:], stride, 0)
        axes = [1, *range(x.ndim, windows.ndim)], range(1, x.ndim)
        return np.moveaxis(np.tensordot(windows, weight, axes), -1, 1)

    @staticmethod
    def rotary(x, start):
        low, high = np.split(x, 2, -1)
        rates = 1e4 ** (-np.arange(low.shape[-1]) / low.shape[-1])
        places = start + np.arange(x.shape[-3])
        turned = (low + 1j * high) * np.exp(1j * places[:, None, None] * rates)
        return np.concatenate([turned.real, turned.imag], -1).astype(x.dtype)

    @staticmethod
    def attention(queries, keys, values, causal):
        scores = np.einsum("bqhw,bkhw->bhqk", queries, keys) / queries.shape[-1] ** 0.5
        is_seen = np.tri(queries.shape[1], dtype=bool) | (not causal)
        shares = Layers.softmax(np.where(is_seen, scores, -np.inf), -1)
        return np.einsum("bhqk,bkhw->bqhw", shares, values)

    @staticmethod
    def cross_entropy(logits, targets):
        return -np.take_along_axis(Layers.log_softmax(logits, -1), targets[..., None], -1).mean()


def scope_of(xp, lay_out):
    def definite(x):
        return x @ x.conj().swapaxes(-1, -2) / 8 + xp.eye(x.shape[-2], dtype=x.dtype)

    layers, bins = (Layers, {"minlength": 3}) if xp is np else (ts.nn, {"length": 3})
    return dict(xp=xp, np=np, nn=layers, definite=definite, lay_out=lay_out, bins=bins)


def once(function, *given):
    ts.while_loop(lambda n: n < 1, lambda n: [function(*given), n + 1][1], 0)
    return []


NUMPY = scope_of(np, lambda x, _: x.copy())
# Each calls an inner function. The second argument is any tensor.
CALLERS = {
    "jit": lambda f, _, *given: ts.jit(f)(*given),
    "remat": lambda f, _, *given: ts.remat(f)(*given),
    "cond": lambda f, x, *given: ts.cond((x != x).sum() >= 0, f, f, *given),
    "loop": lambda f, _, *given: once(f, *given),
}


class Choices(dict):
    """The names in one template. Each is drawn when it is first used."""

    def __init__(self, writer, values):
        self.writer, self.variables, self.random = writer, values, writer.random

    def __missing__(self, name):
        words = WORDS.get(name, "").split()
        self[name] = self.random.choice(words) if words else getattr(self, name)()
        return self[name]

    def array(self, name="x"):
        return self.variables[self[name]]

    def x(self):
        names = list(self.variables)
        return self.random.choice(names[-2:] if self.random.random() < 0.6 else names)

    def y(self):
        alike = [name for name, y in self.variables.items() if y.shape == self.array().shape]
        return self.random.choice(alike) if self.random.random() < 0.6 else self.x()

    def x_if(self, suits):
        if not suits:
            raise ValueError
        return self["x"]

    def real(self):
        x = self.array()
        return self.x_if(x.dtype.kind == "f" and x.size and x.ndim and np.isfinite(x).all())

    def square(self):
        return self.x_if(self.array().shape[0] == self.array().shape[1])

    def wide(self):
        """With AVX-512, NumPy may sort f16 wrongly."""
        return self.x_if(self.array().dtype != np.float16)

    def signal(self):
        """NumPy 1 transforms all in double precision, and NumPy 2 scales f16 in f16."""
        narrow = NARROW_TYPES if IS_NUMPY_1 else ["float16"]
        return self.x_if(self.array().dtype.name not in narrow and np.isfinite(self.array()).all())

    def a(self):
        return self.random.randrange(-self.array().ndim, self.array().ndim)

    b = a

    def axis(self):
        return None if self.random.random() < 0.2 else self.a()

    def order(self):
        return tuple(self.random.sample(range(self.array().ndim), self.array().ndim))

    def axes(self):
        return self.random.choice([self.axis(), self.order()[: self.random.randint(0, 3)]])

    def shape(self):
        extents = self.random.choices([*self.array().shape, 1, 2, 3], k=2)
        return tuple(self.random.sample([-1, *extents], self.random.randint(2, 3)))

    def dtype(self):
        return repr(self.random.choice(self.writer.types))

    def element(self):
        subscripts = [f"n * {self.random.randrange(5)} % {n}" for n in self.array().shape]
        return ", ".join(subscripts + ["..."] * (not subscripts or self.random.random() < 0.5))

    other_element = element

    def first_row(self):
        return "0, " * (self.array().ndim - 1) + ":"

    def slices(self, name="x"):
        def one(n):
            a, b = sorted(self.random.randint(0, n) for _ in range(2))
            steps = [":", ":", ":", "1:", ":-1", "::-1", "::2", "1::3", "None, :"]
            return self.random.choice([*steps, f"{a}:{b}", f"{b}:{a}:-2", str(a - 1)])

        return [*map(one, self.array(name).shape), "..."]

    def here(self):
        return ", ".join(self.slices())

    def there(self):
        return self["here"] if self.random.random() < 0.4 else ", ".join(self.slices("y"))

    def picks(self, extent=None, count=None):
        extent = min(self.array().shape) if extent is None else extent
        return self.random.choices(range(-extent, extent), k=count or self.random.randint(1, 4))

    def fancy(self):
        shape, count, parts = self.array().shape, self.random.randint(1, 4), self.slices()
        for dim in self.random.sample(range(len(shape)), self.random.randint(1, len(shape))):
            picks = self.picks(shape[dim], count)
            parts[dim] = str(picks if self.random.random() < 0.7 else [[n] for n in picks])
        return f"np.s_[{', '.join(parts)}]"

    def subscripts(self):
        """Dimensions of one extent may share a label, even in one operand."""
        labels = {}

        def label(n):
            return labels.setdefault((n, self.random.random() < 0.7), chr(ord("a") + len(labels)))

        given = ["".join(map(label, self.array(name).shape)) for name in "xy"]
        kept = self.random.sample(list(labels.values()), self.random.randint(0, len(labels)))
        self.x_if(math.prod(n for n, _ in labels) < 1e6)
        return repr(f"{','.join(given)}->{''.join(kept)}")

    def spec(self):
        return repr(self.writer.spec(self.array().ndim))


def is_unsuitable(line, x, y):
    if x.dtype == bool and re.search(OTHER_FOR_BOOLS, line):
        return True
    if IS_NUMPY_1 and re.search(OTHER_IN_NUMPY_1, line) and not x.dtype == y.dtype == np.float64:
        return True
    if IS_NUMPY_1 and "]] = v" in line and np.may_share_memory(x, y):
        return True  # it overwrites values that it has yet to read
    if re.search(COSTLY, line) and max((0, *x.shape, *y.shape)) > 130:
        return True
    if "logaddexp" in line and "f" not in x.dtype.kind + y.dtype.kind:
        return True  # NumPy converts each integer alone, and not their common type
    return x.size * y.size > 1e6 and (x.shape != y.shape or re.search("outer|mesh|dot", line))


@functools.lru_cache(64)
def compiled(line):
    return compile(line, "line", "exec")


def disturbed(x, noise):
    """Multiples of 1/16 are taken to be exact."""
    if x.dtype.kind not in "fc":
        return x
    unit = np.finfo(x.dtype).eps
    error = noise.choice([-2, -1, 1, 2], (2, *x.shape)) * unit
    error = error[0] + 1j * error[1] if x.dtype.kind == "c" else error[0]
    is_exact = (x * 16 == np.round(x * 16)) & (abs(x) < 1 / unit / 16)
    result = np.where(is_exact | ~np.isfinite(x), x, x * (1 + error)).astype(x.dtype)
    return result if isinstance(x, np.ndarray) else result[()]


def run_line(line, values, noise=None):
    """Runs a line in NumPy. As in Tessera, a result that is no view is row-major."""
    scope, name = NUMPY | values, f"v{len(values)}"
    exec(compiled(line), scope)
    values.update({each: scope[each] for each in values})
    if name not in scope:
        return
    x = scope[name] if isinstance(scope[name], np.ndarray) else np.asarray(scope[name])[()]
    is_view = any(np.may_share_memory(x, other) for other in values.values())
    if not is_view and (x.flags.writeable or not x.ndim):
        x = disturbed(x.copy(), noise) if noise else x.copy()
    values[name] = x


def largest(x):
    x = np.asarray(x, complex)
    return float(np.max(abs(x), where=np.isfinite(x), initial=0))


def tolerance_of(x, twins):
    if any(x.shape != y.shape or (np.isfinite(x) != np.isfinite(y)).any() for y in twins):
        return None
    if x.dtype.kind not in "fc":
        return None if any((x != y).any() for y in twins) else 0
    spread = max(largest(x - y) for y in twins)
    least = float(np.finfo(x.dtype).eps) * max(largest(x), 1)
    return None if spread > 0.02 * largest(x) + 1e-9 else 32 * (spread + least)


class Writer:
    """It runs each line in NumPy as it writes it, and keeps those that NumPy takes."""

    def __init__(self, mode, seed):
        self.random, self.mode, self.seed = random.Random(f"{mode}{seed}"), mode, seed
        self.is_smooth, self.is_split = "gradient" in mode, "sharded" in mode
        self.is_traced = mode == "compiled" or (mode != "large" and self.random.random() < 0.7)
        self.has_fractions = self.is_smooth or self.random.random() < 0.4
        self.axes, self.grid = self.random.choice(MESHES)
        self.types = WIDE_TYPES if self.is_smooth else EXACT_TYPES + 2 * (WIDE_TYPES + NARROW_TYPES)
        least = 4097 * (mode in ("large", "compiled"))
        extents = self.random.choice(SMALL * (not least) + LARGE * bool(least or self.is_split))
        self.most = 100_000 if extents in LARGE else 700
        shapes = []
        while len(shapes) < 2:
            shape = self.random.choices(extents, k=self.random.choice([1, 2, 2, 2, 3, 3, 4]))
            shapes += [shape] * (least <= math.prod(shape) < self.most / 3)
        self.forms = [(shapes[i // 2], self.random.choice(self.types)) for i in range(3)]
        self.specs = [
            self.spec(len(shape)) if self.is_split and self.random.random() < 0.8 else None
            for shape, _ in self.forms
        ]
        self.lines, self.inner = [], None
        self.write(self.random.randint(4, 9))

    def inputs(self, round=0):
        numbers, arrays = np.random.default_rng([self.seed, round]), []
        for shape, dtype in self.forms:
            kind = np.dtype(dtype).kind
            x, y = numbers.integers(0 if kind in "bu" else -3, 2 if kind == "b" else 5, (2, *shape))
            if self.has_fractions and kind in "fc":
                x, y = numbers.standard_normal((2, *shape))
            arrays.append((x + 1j * y if kind == "c" else x).astype(dtype))
        return arrays

    def spec(self, dims):
        return random_spec(self.random, self.axes, dims)

    def run(self, arrays, noise=None):
        values = {f"v{i}": x.copy() for i, x in enumerate(arrays)}
        for line in self.lines:
            run_line(line, values, noise)
        return list(values.values())

    def try_line(self, template, assigns, values):
        name, choices = f"v{len(values)}", Choices(self, values)
        try:
            line = template.format_map(choices)
            if is_unsuitable(line, choices.array(), choices.array("y" if "y" in choices else "x")):
                return False
            run_line(line := line if assigns else f"{name} = {line}", values)
        except THEIR_REFUSALS:
            if assigns:
                values.update(zip(list(values), self.run(self.inputs()), strict=True))
            return False
        x = values.get(name, np.zeros(()))
        is_rough = x.dtype.name in NARROW_TYPES or not np.isfinite(x).all()
        if x.size > self.most or x.ndim > 5 or (self.is_smooth and is_rough):
            del values[name]
            return False
        self.lines.append(line)
        return True

    def add_line(self, values):
        if self.mode == "large" and self.random.random() < 0.4:
            self.try_line(ELEMENTS, True, values)
        while True:
            (kind,) = self.random.choices([VIEWS, RESULTS, ASSIGNMENTS], [3, 5, 2])
            more = templates(UNTRACED) * (kind is RESULTS and not self.is_traced)
            template = self.random.choice(templates(kind) + more)
            if any(self.try_line(template, kind is ASSIGNMENTS, values) for _ in range(4)):
                return

    def add_inner_function(self, values):
        """It takes some variables, and captures the others. Its results are never views."""
        start, outer = len(self.lines), list(values)
        for _ in range(self.random.randint(1, 3)):
            self.add_line(values)
        made = "".join(f"{name}, " for name in values if name not in outer)
        given = ", ".join(name for name in outer if self.random.random() < 0.5)
        caller = self.random.choice(list(CALLERS)[: 3 if self.is_smooth or made else 4])
        self.inner = start, len(self.lines), caller, given, made
        self.lines.append(f"[{made}] = [x.copy() for x in [{made}]]")
        run_line(self.lines[-1], values)

    def write(self, count):
        values = {f"v{i}": x for i, x in enumerate(self.inputs())}
        while len(self.lines) < count:
            wraps = self.is_traced and not self.inner and self.random.random() < 0.08
            (self.add_inner_function if wraps else self.add_line)(values)

    def text(self, kept):
        lines = self.lines
        if self.inner and self.inner[1] < len(lines):
            start, stop, caller, given, made = self.inner
            inner = [f"    {line}" for line in [*lines[start:stop], f"return [{made}]"]]
            call = f"[{made}] = {caller}(inner, v0, {given})"
            lines = [*lines[:start], f"def inner({given}):", *inner, call, *lines[stop:]]
        body = [*lines, f"return [{', '.join(f'v{n}' for n in kept)}]"]
        return "def program(v0, v1, v2):\n" + "".join(f"    {line}\n" for line in body)

    def expected(self, round):
        """Each variable and its tolerance, or None if rounding decides one."""
        try:
            wanted = self.run(arrays := self.inputs(round))
            others = [self.run(arrays, np.random.default_rng(n)) for n in range(2)]
        except THEIR_REFUSALS:
            return None
        tolerances = [tolerance_of(x, twins) for x, *twins in zip(wanted, *others, strict=True)]
        return None if None in tolerances else (wanted, tolerances)

    def lay_out(self, x, spec):
        if spec is None or not self.is_split:
            return ts.array(x)
        return dist.shard(x, spec, dist.mesh(self.axes, self.grid))

    def tensors(self, arrays):
        return list(map(self.lay_out, arrays, self.specs))

    def program(self, kept):
        scope = scope_of(ts, self.lay_out) | CALLERS
        exec(compile(self.text(kept), f"seed{self.seed}.py", "exec"), scope)
        return scope["program"]


def check_values(writer):
    while not (first := writer.expected(0)):
        writer.lines.pop()
    expected, last = (first, writer.expected(1)), len(first[0]) - 1
    kept = [n for n in range(3, last + 1) if n == last or writer.random.random() < 0.5]
    program = writer.program(kept)
    traced = [ts.jit(program)] * writer.is_traced
    calls = [program] * 7 + traced * 7 if writer.mode == "repeated" else (traced or [program]) * 2
    for number, function in enumerate(calls):
        round = int(number % 7 in (1, 5, 6) and expected[1] is not None)
        (wanted, tolerances), tensors = expected[round], writer.tensors(writer.inputs(round))
        for n, tensor in zip([*kept, 0, 1, 2], function(*tensors) + tensors, strict=True):
            result, name = np.asarray(tensor), f"v{n} in call {number}"
            forms = [f"{x.dtype}{x.shape}" for x in (result, wanted[n])]
            assert forms[0] == forms[1], f"{name} is {forms[0]}, not {forms[1]}"
            if tolerances[n]:
                np.testing.assert_allclose(result, wanted[n], 0, tolerances[n], err_msg=name)
            else:
                np.testing.assert_array_equal(result, wanted[n], name)


def inner_product(xs, ys):
    return sum((x * y.conj()).real.sum() for x, y in zip(xs, ys, strict=True))


def differences(function):
    """The first two derivatives at 0 with their tolerances, or none if it is not smooth there."""
    try:
        at = {n: function(n * 1e-5) for n in range(-2, 3)}
    except THEIR_REFUSALS:
        return []
    first, rough = ((at[n] - at[-n]) / (2e-5 * n) for n in (1, 2))
    second, rougher = ((at[n] + at[-n] - 2 * at[0]) / (1e-5 * n) ** 2 for n in (1, 2))
    scale = 1 + abs(first) + abs(at[0])
    tolerances = 1e-5 * scale, 1e-2 * (scale + abs(second))
    is_smooth = (
        abs(first - rough) < tolerances[0] / 10 and abs(second - rougher) < tolerances[1] / 10
    )
    return list(zip((first, second), tolerances, strict=True)) * bool(is_smooth)


def check_gradients(writer):
    arrays, numbers = writer.inputs(), np.random.default_rng(writer.seed)
    values = writer.run(arrays)
    kept = [n for n, x in enumerate(values) if x.dtype.kind in "fc"]
    kept = [n for n in kept if n in kept[-2:] or writer.random.random() < 0.4]
    program = writer.program(kept)

    def like(x):
        real, imaginary = numbers.standard_normal((2, *x.shape))
        return real + 1j * imaginary if x.dtype.kind == "c" else real

    weights, direction = [like(values[n]) for n in kept], [like(x) for x in arrays]

    def loss_at(step):
        values = writer.run([x + step * d for x, d in zip(arrays, direction, strict=True)])
        return inner_product([values[n] for n in kept], weights)

    def loss(xs, weights, _):
        return inner_product(program(*(x.copy() for x in xs)), weights)

    def slope(xs, weights, direction):
        return inner_product(ts.grad(loss)(xs, weights, direction), direction)

    given = writer.tensors(arrays), [*map(ts.asarray, weights)], [*map(ts.asarray, direction)]
    wrap = writer.random.choice([ts.jit, ts.remat, None]) if writer.is_traced else None
    functions = [loss] if writer.is_split else [loss, slope]
    for function, (wanted, tolerance) in zip(functions, differences(loss_at), strict=False):
        gradient = ts.grad(ts.remat(function) if wrap is ts.remat else function)
        gradients = (ts.jit(gradient) if wrap is ts.jit else gradient)(*given)
        found = inner_product(map(np.asarray, gradients), direction)
        # These have no derivative at equal singular values, or at zero.
        if not np.isfinite(found) and re.search("svd|eig|qr|norm|std", writer.text(kept)):
            return
        assert abs(found - wanted) < tolerance, f"{function.__name__}: {found}, not {wanted}"


def check(writer):
    while True:
        try:
            return (check_gradients if writer.is_smooth else check_values)(writer)
        except Exception as error:
            if isinstance(error, AssertionError) or not re.search(OUR_REFUSALS, str(error)):
                layouts = f" as {writer.specs} on {writer.grid}" * writer.is_split
                error.add_note(f"seed {writer.seed}: {writer.forms}{layouts}\n{writer.text([])}")
                raise
            writer.lines.pop()


warnings.simplefilter("ignore")
warnings.filterwarnings("error", "invalid value.* in cast|Casting complex|elementwise comp")
if IS_NUMPY_1:
    np._set_promotion_state("weak")

if __name__ == "__main__":
    first, count = map(int, sys.argv[2:])
    for seed in range(first, first + count):
        check(Writer(sys.argv[1], seed))
