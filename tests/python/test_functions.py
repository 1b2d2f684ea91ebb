"""jit, gradients and control flow. Any number of ranks may run it."""

import collections
import copy
import dataclasses
import functools
import operator
import random
import sys
import threading
import types
import unittest
import weakref

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import main

import tessera as ts
from tessera import Region, dist, read, read_write, write

LARGE = 5000  # elements, which are too many to be computed at once
SCALE = 2
Pair = collections.namedtuple("Pair", "first second")


def same(tensor, values):
    assert_array_equal(np.asarray(tensor), values)


def scaled(x):
    return SCALE * x


class Counted:
    """A jit function that counts its traces."""

    def __init__(self, function):
        self.traces: list[None] = []

        @functools.wraps(function)
        def counted(*args, **keywords):
            self.traces.append(None)
            return function(*args, **keywords)

        self.call = ts.jit(counted)


class Calls(unittest.TestCase):
    def test_nested_arguments_and_results(self):
        def function(tree, *, by):
            pair = tree["z"]
            return {"b": [pair.first + by, None], "a": Pair(pair.second[0] * tree["k"], "text")}

        f = Counted(function)
        for by in 1.0, 2.5:
            result = f.call({"z": Pair(ts.asarray(3.0), [np.ones(2)]), "k": 4}, by=by)
            self.assertEqual(list(result), ["b", "a"])
            self.assertEqual((float(result["b"][0]), result["b"][1]), (3 + by, None))
            self.assertEqual(result["a"].second, "text")
            same(result["a"].first, [4, 4])
        self.assertEqual(len(f.traces), 1)

    def test_it_is_traced_once_for_each_shape_type_and_constant(self):
        f = Counted(lambda x, n: x[:n] + 1)
        for _ in range(2):
            for x, n in (ts.zeros(3), 1), (ts.zeros(4), 1), (ts.zeros(3, int), 1), (ts.zeros(3), 2):
                result = f.call(x, n)
                self.assertEqual((result.shape, result.dtype), ((n,), x.dtype))
        self.assertEqual(len(f.traces), 4)

    def test_assignments_reach_the_caller_and_results_stay_as_they_were(self):
        for size in 4, LARGE:
            count = ts.zeros(size)

            @ts.jit
            def step(u, count=count):
                u[1:] += 1
                count += u
                return u, count

            u = ts.zeros(size + 1)
            before = ts.asarray(count, copy=True)
            results = [step(u[1:]) for _ in range(3)]
            same(u[:3], [0, 0, 3])
            self.assertEqual([float(c[1]) for _, c in results] + [float(count[1])], [1, 3, 6, 6])
            self.assertEqual([float(v[1]) for v, _ in results], [1, 2, 3])
            same(before, np.zeros(size))

    def test_a_tensor_that_is_given_twice_means_what_it_does_without_jit(self):
        def function(x, y):
            x += 1
            return x * y

        f = ts.jit(function)
        same(f(ts.zeros(2), ts.zeros(2)), [0, 0])
        x = ts.zeros(2)
        same(f(x, x), [1, 1])
        same(f(x[:], x[::-1]), [4, 4])

    def test_an_argument_that_it_also_captures_and_assigns_is_compiled(self):
        w = ts.zeros(2)

        def function(p):
            w[...] += 1
            return p * 1

        f = Counted(function)
        self.assertEqual([float(f.call(p)[0]) for p in (w, w, ts.zeros(2), w, w)], [1, 2, 0, 4, 5])
        self.assertEqual(len(f.traces), 2)

    def test_nested_functions_and_methods(self):
        class Layer:
            def __init__(self, w):
                self.w = ts.asarray(w)

            @ts.jit
            def __call__(self, x):
                self.w += 1
                return x * self.w

        one, other = Layer(1.0), Layer(10.0)
        both = ts.jit(lambda x: other(one(x)) + one(x))
        self.assertEqual(float(one(ts.asarray(1.0))), 2)
        self.assertEqual([float(both(ts.asarray(1.0))) for _ in range(2)], [3 * 11 + 4, 5 * 12 + 6])

    def test_a_large_constant_is_made_anew_in_each_call(self):
        @ts.jit
        def f(x):
            y = ts.asarray(np.arange(LARGE))
            y += x
            return y

        for _ in range(2):
            same(f(ts.asarray(1)), np.arange(LARGE) + 1)

    def test_what_may_only_be_read(self):
        @ts.jit
        def f(x: Region[read], y: Region[read_write], which):
            (x["w"], y)[which][0] = 1

        x, y = {"w": ts.zeros(2)}, ts.zeros(2)
        f(x, y, 1)
        same(y, [1, 0])
        for arguments in (x, y, 0), (x, np.zeros(2), 1):
            with self.assertRaisesRegex(ValueError, r"test_functions.py:\d+: .*read-only"):
                f(*arguments)

    def test_a_traced_value_cannot_be_read_or_kept(self):
        x = ts.asarray([1.0, -1])
        for function in lambda x: 1 if x[0] > 0 else 2, lambda x: x[x > 0], np.asarray:
            with self.assertRaisesRegex(ts.TracedValueError, r"test_functions.py:\d+: .*`cond`"):
                ts.jit(function)(x)
        kept = []
        ts.jit(lambda x: kept.append(x + 1))(x)
        with self.assertRaisesRegex(TypeError, "inside a traced function"):
            kept[0] * 2

    def test_tasks_and_kernels_are_launched_in_each_call(self):
        @ts.task
        def add(x: Region[read_write], by):
            x += by

        @ts.kernel
        def twice(x: Region[read], y: Region[write]):
            y[0:4] = 2 * x[0:4]

        @ts.jit
        def f(x, by):
            add(x.parts(), by)
            y = ts.zeros(4)
            twice(x + 1, y)
            return y

        x = dist.tensor(4, "dp", dist.mesh("dp", 2))
        self.assertEqual([float(f(x, by)[3]) for by in (1.0, 1.0, 2.0)], [4, 6, 10])
        same(x, [4] * 4)
        self.assertEqual(x.layout, "dp")
        with self.assertRaisesRegex(TypeError, "effects"):
            ts.jit(lambda: ts.task(effects=True)(lambda: None)())()

    def test_it_is_traced_again_for_a_layout_that_it_looked_at(self):
        f, mesh = ts.jit(lambda x: dist.all_reduce(x, "dp")), dist.mesh("dp", 2)
        same(f(dist.shard([[1, 2], [3, 4]], "dp,*", mesh)), [[4, 6]])
        same(f(dist.shard([[1, 2], [3, 4]], "*,dp", mesh)), [[3], [7]])

    def test_collectives_find_the_layouts_of_computed_tensors_and_of_copies(self):
        def f(x, w):
            product = ts.jit(lambda y: dist.all_to_all(y, "a", 1))(x @ w + 1)
            gathered = dist.all_gather(x.T[::-1] * 2, "b")
            total = ts.grad(lambda x: ts.sum(dist.all_reduce(x, "a") ** 2))(x)
            return [product, gathered, total], [product.layout, gathered.layout]

        mesh, values = dist.mesh(("a", "b"), (2, 2)), np.arange(16.0).reshape(4, 4)
        traced, w = ts.jit(f), dist.shard(values, "*,*", mesh)
        for layout in "a,*", "a,b":
            x = dist.shard(values, layout, mesh)
            (results, layouts), (wanted, their_layouts) = traced(x, w), f(x, w)
            self.assertEqual(layouts, their_layouts)
            for result, tensor in zip(results, wanted, strict=True):
                same(result, np.asarray(tensor))
        with self.assertRaisesRegex(ValueError, "the compiler chose that"):
            ts.jit(lambda x: dist.all_reduce(x.copy(), "a") if x.layout else x)(x + 1)


class Staleness(unittest.TestCase):
    def test_a_global_of_a_callee(self):
        f = ts.jit(lambda x: scaled(x))
        self.addCleanup(globals().update, SCALE=SCALE)
        for scale in 2, 3, 2:
            globals()["SCALE"] = scale
            self.assertEqual(int(f(ts.asarray(5))), 5 * scale)

    def test_values_in_containers_and_attributes(self):
        @dataclasses.dataclass(slots=True)
        class Options:
            powers: list

            @property
            def power(self):
                return sum(self.powers)

        all_ = types.SimpleNamespace(by_name={"a": Options([1])}, flags=set())
        f = ts.jit(lambda x: x ** all_.by_name["a"].power + len(all_.flags))
        for change, wanted in [
            (lambda: None, 2),
            (lambda: all_.by_name["a"].powers.append(2), 8),
            (lambda: all_.by_name["a"].powers.__setitem__(0, 2), 16),
            (lambda: all_.by_name.update(a=Options([5])), 32),
            (lambda: all_.flags.add("one"), 33),
        ]:
            change()
            self.assertEqual(int(f(ts.asarray(2))), wanted)

    def test_values_that_are_reached_in_other_ways(self):
        class Base:
            def factor(self):
                return 2

        class Derived(Base):
            pass

        def helper(factor=2):
            return factor

        def imported():
            from settings_of_a_test import factor

            return factor

        module = sys.modules["settings_of_a_test"] = types.ModuleType("settings_of_a_test")
        self.addCleanup(sys.modules.pop, module.__name__)
        item, local, name = Derived(), threading.local(), "factor"
        module.factor = local.factor = helper.factor = item.size = 2
        reference, getter = weakref.ref(item), operator.attrgetter("size")
        for find, holder, attribute, value in [
            (imported, module, "factor", 3),
            (lambda: getattr(module, name), module, "factor", 4),
            (lambda: getattr(module, "absent", 2), module, "absent", 3),
            (lambda: 2 + hasattr(item, "absent"), item, "absent", None),
            (lambda: local.factor, local, "factor", 3),
            (lambda: helper.factor, helper, "factor", 3),
            (lambda: helper(), helper, "__defaults__", (3,)),
            (lambda: helper(), helper, "__code__", (lambda factor: factor + 1).__code__),
            (lambda: item.factor(), Derived, "factor", lambda _: 3),
            (lambda: item.factor(), item, "factor", lambda: 4),
            (lambda: reference().size, item, "size", 3),
            (lambda: getter(item), item, "size", 4),
        ]:
            f = ts.jit(lambda x, find=find: x * find())
            before = int(f(ts.asarray(1)))
            setattr(holder, attribute, value)
            self.assertNotEqual(find(), before)
            self.assertEqual(int(f(ts.asarray(1))), find(), attribute)

    def test_a_traced_float_behaves_as_a_float(self):
        x = ts.ones(2, ts.f32)
        for f in [
            lambda s: x * (s if isinstance(s, float) and np.isscalar(s) else 7),
            lambda s: x * (1 - s),
            lambda s: x * np.sqrt(s),
            lambda s: x * ts.asarray(s),
            lambda s: x * ts.stop_gradient(s),
            lambda s: x * (1j * s / (2 - 1j)),
            lambda s: x * (s.real + copy.copy(s) + abs(s + 0j)),
            lambda s: x.astype(ts.result_type(x, s)),
        ]:
            assert_array_equal(np.asarray(ts.jit(f)(0.25)), np.asarray(f(0.25)), strict=True)

    def test_numbers_that_are_drawn_on_the_host_are_an_error(self):
        generator = np.random.default_rng(0)
        for draw in lambda: generator.random(), lambda: np.random.rand(), lambda: random.random():
            with self.assertRaisesRegex(TypeError, "same numbers in every call"):
                ts.jit(lambda x, draw=draw: x + draw())(ts.zeros(()))

    def test_floats_and_tensors_are_inputs(self):
        rate, weights = 0.0, {"a": ts.asarray([1.0], ts.f32), "b": ts.asarray([2.0], ts.f32)}
        f = Counted(lambda: (weights["a"] - weights["b"]) * rate)
        for step in range(6):
            rate = step + 0.5
            weights["a"], weights["b"] = weights["b"] + 0, weights["a"]
            result = f.call()
            self.assertEqual((float(result), result.dtype), ((-1) ** step * rate, ts.f32))
        self.assertEqual(len(f.traces), 2)

    def test_a_float_whose_value_is_needed_is_a_constant(self):
        limit = 0.0
        f = ts.jit(lambda x, y: x + int(y) if limit > 1 else x)
        for limit in 0.5, 1.5, 2.5, 0.25:
            self.assertEqual(int(f(ts.asarray(0), limit)), int(limit))

    def test_other_floats_then_stay_inputs(self):
        f = Counted(lambda x, rate, noise: x + rate if noise > 0 else x)
        self.assertEqual(
            [float(f.call(ts.zeros(()), n / 2, 0.25)) for n in range(6)], [n / 2 for n in range(6)]
        )
        self.assertEqual(len(f.traces), 3)

    def test_a_view_of_a_tensor_that_was_replaced(self):
        x = ts.asarray([1, 2])
        view = x[1:]
        f = ts.jit(lambda: x[:1] + view)
        same(f(), [3])
        x = ts.asarray([10, 20])
        same(f(), [12])

    def test_state_that_the_first_call_makes(self):
        state: dict[str, ts.Tensor] = {}

        @ts.jit
        def count():
            if not state:
                state["n"] = ts.zeros(())
            state["n"] += 1

        for _ in range(4):
            count()
        self.assertEqual(float(state["n"]), 4)

    def test_what_would_go_stale_is_an_error(self):
        array, state = np.ones(2), {"w": ts.zeros(2)}
        f = ts.jit(lambda: ts.asarray(array))
        with self.assertRaisesRegex(TypeError, "NumPy array 'array'"):
            f()
        array.flags.writeable = False
        same(f(), [1, 1])
        for call in (
            ts.jit(lambda: state.update(w=state["w"] + 1)),
            lambda: ts.jit(lambda p: p.update(w=p["w"] + 1))(state),
        ):
            with self.assertRaisesRegex(TypeError, r"w\[\.\.\.\] = new"):
                call()
            same(state["w"], [0, 0])

    def test_a_container_in_which_it_moves_a_tensor_must_be_returned(self):
        def advance(state):
            state["u"] = state["u"] + 1
            return state["u"]

        def swap(state):
            state["u"], state["older"][0] = state["older"][0], state["u"]

        state = {"u": ts.zeros(2), "older": [ts.ones(2)]}
        for change in advance, swap, lambda state: state.update(older=[state["u"]]):
            with self.assertRaisesRegex(TypeError, "item '(u|older)' of an argument"):
                ts.jit(change)(state)
            new = ts.jit(lambda pair, change=change: [change(pair[0]), pair[0]][1])((state, 0))
            change(expected := {"u": state["u"], "older": [*state["older"]]})
            same(new["u"], np.asarray(expected["u"]))
            same(new["older"][0], np.asarray(expected["older"][0]))
        same(ts.jit(lambda batch: batch.pop("u") + 2)(state), [2, 2])


class Gradients(unittest.TestCase):
    def test_structures_positions_and_auxiliary_results(self):
        def f(a, p, power):
            return ts.sum(a * p["w"][0] ** power), "aux"

        a, p = ts.asarray([1.0, 2]), {"w": [ts.asarray([3.0, 4]), ts.zeros(1)], "name": "p"}
        for wrap in lambda f: f, ts.jit:
            (value, aux), (da, dp) = wrap(ts.value_and_grad(f, (0, 1), has_aux=True))(a, p, 2)
            self.assertEqual((float(value), aux, dp["name"]), (41, "aux", "p"))
            same(da, [9, 16])
            same(dp["w"][0], [6, 16])
            same(dp["w"][1], [0])

    def test_a_gradient_that_would_be_lost_is_an_error(self):
        x = ts.asarray([0.5])
        with self.assertRaisesRegex(TypeError, "inside a SimpleNamespace"):
            ts.grad(lambda p: p.w.sum())(types.SimpleNamespace(w=x))
        for f in np.cbrt, np.zeros(1).__iadd__, lambda q: ts.percentile([1.0, 2], q):
            with self.assertRaisesRegex(TypeError, "NumPy's has no gradient"):
                ts.grad(lambda x, f=f: ts.sum(x * f(x)))(x)
        assert_allclose(ts.grad(lambda y: ts.sum(y * np.cbrt(x)))(x).item(), np.cbrt(0.5))

    def test_gradients_beside_nans_and_at_the_points_of_a_table(self):
        same(ts.grad(ts.nanvar)(ts.asarray([np.nan, 1, 3])), [0, -1, 1])
        table = lambda x: ts.sum(ts.interp(x, [0, 1, 2], [0, 3, 4]))  # noqa: E731
        same(ts.grad(table)(ts.asarray([0.0, 1])), [3, 1])

    def test_the_gradient_of_a_diagonal_stays_on_it(self):
        for shape, offset in ((6, 6), 0), ((7, 5), -1), ((90, 90), 0):
            x = dist.shard(np.ones(shape), "a,*", dist.mesh("a", 2))
            gradient = ts.grad(lambda x, offset=offset: ts.trace(x, offset))
            for function in gradient, ts.jit(gradient):
                assert_allclose(np.asarray(function(x)), np.eye(*shape, offset))

    def test_they_compose_in_any_order(self):
        for size in 2, LARGE:
            x = ts.asarray(np.full(size, 2.0))
            for inner, middle, outer in [
                (ts.jit, ts.jit, ts.jit),
                (ts.remat, lambda f: f, lambda f: f),
                (lambda f: f, ts.remat, ts.jit),
            ]:
                first = middle(ts.grad(inner(lambda x: ts.sum(x**4))))
                same(outer(ts.grad(lambda x, first=first: ts.sum(first(x))))(x), np.full(size, 48))

    def test_a_range_that_a_task_has_changed_is_not_taken_for_another(self):
        @ts.task
        def clear(x: Region[write]):
            x[:] = 0

        first, second = ts.arange(LARGE), ts.arange(LARGE)
        clear(second)
        gradient = ts.grad(lambda x: ts.sum(x[first]) + 2 * ts.sum(x[second]))(ts.zeros(LARGE))
        same(gradient[:2], [1 + 2 * LARGE, 1])

    def test_a_variable_that_is_also_captured_or_outer(self):
        w = ts.asarray(3.0)
        self.assertEqual(float(ts.grad(lambda x: x * w)(w)), 3)
        self.assertEqual(float(ts.grad(lambda x: x * ts.grad(lambda y: x * y)(x))(w)), 6)

    def test_outside_jit_values_can_be_read_and_assigned(self):
        def f(x):
            while ts.sum(x) < 10 * x.size:
                x *= 3
            x[0] = 0
            return ts.sum(x)

        for size in 2, LARGE:
            x = ts.asarray(np.ones(size))
            same(ts.grad(f)(x)[:2], [0, 27])
            same(x[:2], [0, 27])

    def test_a_pullback_can_be_called_again_and_differentiated(self):
        def f(x):
            (y, z), pullback = ts.vjp(lambda a: (a**3, a * x), x)
            return y + z, pullback((1.0, 0.0))[0], pullback((x, 1.0))[0]

        for wrap in lambda f: f, ts.jit:
            self.assertEqual([float(v) for v in wrap(f)(ts.asarray(2.0))], [12, 12, 26])
            self.assertEqual(float(wrap(ts.grad(lambda x: f(x)[2]))(ts.asarray(2.0))), 37)

    def test_a_task_with_a_gradient_of_its_own(self):
        @ts.task
        def cube(x: Region[read], y: Region[write]):
            y[...] = x**3

        def forward(x, scale):
            y = ts.zeros(x.shape)
            cube(x, y)
            return y * scale

        custom = ts.with_gradient(forward, lambda g, y, x, scale: (g * 3 * y / x, None))
        for wrap in lambda f: f, ts.jit:
            value, gradient = wrap(ts.value_and_grad(lambda x: ts.sum(custom(x, 2.0))))(
                np.array([1.0, 2])
            )
            self.assertEqual(float(value), 18)
            same(gradient, [6, 24])
            with self.assertRaisesRegex(TypeError, "with_gradient"):
                wrap(ts.grad(lambda x: ts.sum(forward(x, 2.0))))(ts.zeros(2))

    def test_mistakes(self):
        with self.assertRaisesRegex(TypeError, "one real number"):
            ts.grad(lambda x: x)(ts.zeros(2))
        with self.assertRaisesRegex(TypeError, "floating-point"):
            ts.grad(lambda x: x)(1)
        with self.assertRaises(KeyError):
            ts.grad(lambda x: {"y": x}["x"])(1.0)
        self.assertEqual(float(ts.grad(lambda x: x * x)(1.0)), 2)

    def test_training_gives_the_same_losses_with_and_without_jit(self):
        random, losses = np.random.default_rng(3), []
        data = dist.shard(random.standard_normal((9, 4)), "dp,*", dist.mesh("dp", 2))
        for wrap in lambda f: f, ts.jit:
            w = ts.zeros(4)

            def step(x, rate, w=w):
                loss, gradient = ts.value_and_grad(lambda w: ts.sum((x * w - 1) ** 2))(w)
                w -= rate * gradient
                return loss

            compiled = wrap(step)
            losses.append([float(compiled(data, 0.02 / n)) for n in range(1, 6)])
        assert_allclose(losses[0], losses[1], rtol=1e-12)
        self.assertLess(losses[0][-1], losses[0][0])


class Control(unittest.TestCase):
    def test_a_branch_assigns_and_has_a_gradient_only_on_the_side_taken(self):
        for wrap in lambda f: f, ts.jit:
            taken = ts.zeros(2, int)

            def root(x, taken=taken):
                taken[0] += 1
                return x**0.5

            f = wrap(
                ts.value_and_grad(lambda x, root=root: ts.cond(x > 0, root, lambda x: 3 * x, x))
            )
            results = [tuple(map(float, f(ts.asarray(x)))) for x in (4.0, -1.0, 16.0)]
            self.assertEqual(results, [(2, 0.25), (-3, 3), (4, 0.125)])
            same(taken, [2, 0])

    def test_a_loop_carries_its_state_and_its_assignments(self):
        for size, wrap in (3, lambda f: f), (3, ts.jit), (LARGE, ts.jit):
            seen, start = ts.zeros(()), ts.asarray(np.ones(size))

            def body(state, seen=seen):
                state["x"][1:] *= 2
                seen += state["n"]
                return {"x": state["x"], "n": state["n"] + 1}

            def f(x, limit, body=body):
                return ts.while_loop(lambda s: s["x"][1] < limit, body, {"n": 0, "x": x})

            last = wrap(f)(start, 20.0)
            self.assertEqual((int(last["n"]), float(seen)), (5, 10))
            same(last["x"][:2], [1, 32])
            same(start, np.ones(size))

    def test_results_that_do_not_match(self):
        x = ts.zeros(2)
        with self.assertRaisesRegex(TypeError, r"shape \(2\) against f64 of shape \(1\)"):
            ts.jit(lambda x: ts.cond(x[0] > 0, lambda: x, lambda: x[1:]))(x)
        with self.assertRaisesRegex(TypeError, "body"):
            ts.jit(lambda: ts.while_loop(lambda n: n < 3, lambda n: n + 0.5, 0))()
        with self.assertRaisesRegex(TypeError, "no gradient"):
            ts.jit(ts.grad(lambda x: ts.while_loop(lambda x: x > 1, lambda x: x / 2, x)))(4.0)


if __name__ == "__main__":
    main()
