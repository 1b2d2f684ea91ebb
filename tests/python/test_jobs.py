"""Whole programs: their start and end, their messages, and the traps of Python on every rank."""

import signal
import subprocess
import sys
from pathlib import Path

from support import JobTest, main, needs

import tessera as ts

SUM = """
@ts.task
def add_up(x: Region[read], total: Region[reduce_sum]):
    total += x.sum()

mesh = dist.mesh("dp", 4)
x, total = dist.shard(np.arange(10), "dp", mesh), ts.zeros((), int)
"""


class Traps(JobTest):
    def test_one_rank_keeps_tensors_that_the_others_drop(self):
        text = """
log = []
for step in range(300):
    total = ts.asarray(step)
    add_up(x.parts(), total)
    if ts.runtime.rank() == 0 and step % 2:
        log.append(total)
    if step == 200:
        del log[:50]
if ts.runtime.rank() == 0:
    print([int(kept) for kept in log] == list(range(101 + 45, 345, 2)))
"""
        self.assertEqual(self.job(SUM + text, 3), "True\n")

    def test_the_collector_runs_in_tasks_and_on_other_threads(self):
        text = """
@ts.task
def collect(x: Region[read]):
    gc.collect(0)

gc.disable()
for step in range(150):
    cycle = [ts.asarray(np.ones(100_000))]
    cycle.append(cycle)
    add_up(x.parts(), total)
    del cycle
    collect(x.parts())
    if step % 5 == ts.runtime.rank():
        threading.Thread(target=gc.collect, args=(1,)).start()
ts.print(total)
"""
        self.assertEqual(self.job(SUM + text, 2), "6750\n")

    def test_dropped_tensors_give_their_memory_back(self):
        text = """
import resource
for step in range(400):
    add_up(ts.asarray(np.ones(1 << 17, int)), total)
    assert int(total) == step + 1 << 17
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 250 << 10
"""
        for ranks in 0, 2:
            self.job(SUM + text, ranks)

    def test_any_one_rank_reads_a_small_result_and_all_have_its_bits(self):
        text = """
values, loss = dist.shard(np.random.default_rng(1).random(1000), "dp", mesh), ts.zeros(())
add_up(values.parts(), loss)
if ts.runtime.rank() == 2:
    print(round(float(loss) / 1000, 1))
assert len(set(np.asarray(dist.from_local([float(loss)])))) == 1
"""
        self.assertEqual(self.job(SUM + text, 3), "0.5\n")

    def test_a_read_that_needs_the_others_says_where_and_what_to_write(self):
        text = """
y = dist.shard(x, "dp", mesh)
if ts.runtime.rank() == 0:
    print(y)
add_up(y.parts(), total)
"""
        out = self.job(SUM + text, 3, fails=True)
        self.assertIn(self.line("print(y)"), out)
        self.assertIn("`values = np.asarray(t)` on all ranks", out)

    def test_the_order_of_a_set_reaches_no_call(self):
        text = """
        @ts.task
        def count(words, total: Region[reduce_sum]):
            total += len(words["all"])

        words = {str(n) + "x" for n in range(30)}
        total = ts.zeros((), int)
        count({"all": words, "nested": frozenset([frozenset(words)])}, total)
        tensors = dict.fromkeys(words, total)
        ts.save("all.safetensors", tensors, dict.fromkeys(words, "text"))
        ts.checkpoint("run", tensors, dict.fromkeys(words, 1))
        ts.print(total, len(ts.restore("run", tensors)))
        """
        self.assertEqual(self.job(text, 3, PYTHONHASHSEED="random"), "30 30\n")

    def test_short_python_tasks_and_several_threads_never_deadlock(self):
        text = """
def work():
    for _ in range(1500):
        add_up(x, total)
    np.asarray(total)

threads = [threading.Thread(target=work) for _ in range(2)]
for thread in threads: thread.start()
work()
for thread in threads: thread.join()
print(total)
"""
        self.assertEqual(self.job(SUM + text, TSR_WORKERS="1"), f"{4500 * 45}\n")


class Messages(JobTest):
    def test_ranks_that_pass_different_values_are_told_the_line(self):
        text = """
        @ts.task
        def fill(x: Region[write], value): x[:] = value
        fill(ts.zeros(2), ts.runtime.rank())
        ts.runtime.wait()
        """
        self.assertIn("program.py:8", self.job(text, 2, fails=True))

    def test_a_failure_that_nothing_read_fails_the_program(self):
        text = """
        @ts.task
        def broken(x: Region[write]):
            x[:] = 1 / 0
        broken(ts.zeros(2))
        """
        for ranks in 0, 2:
            out = self.job(text, ranks, fails=True)
            for part in self.line("broken(ts"), "x[:] = 1 / 0", "ZeroDivisionError":
                self.assertIn(part, out)

    def test_an_exception_on_one_rank_ends_the_job_with_its_traceback(self):
        text = "if ts.runtime.rank() == 1: raise KeyError('mine')\nts.runtime.wait()"
        out = self.job(text, 2, fails=True)
        self.assertIn("KeyError: 'mine'", out)
        self.assertIn("rank 1 on", out)

    def test_a_rank_that_leaves_early_is_named_with_the_others_line(self):
        out = self.job("if ts.runtime.rank(): sys.exit()\nts.runtime.wait()", 2, fails=True)
        self.assertIn(self.line("wait()"), out)

    def test_work_that_nothing_waits_for_ends_before_the_program_does(self):
        text = """
        @ts.task(effects=True)
        def late():
            time.sleep(0.3)
            print(ts.runtime.rank_count())
        late()
        """
        self.assertEqual(self.job(text), "1\n")

    def test_explanations_dry_runs_and_profiles_give_python_lines(self):
        text = SUM + "add_up(x.parts(), total)\nts.print(total, dist.from_local([1, 2]).shape)"
        for options in ["--explain"], ["--dry-run", "--explain"]:
            self.assertIn("program.py:12", self.job(text, 2, options))
        self.job(text, 2, TSR_PROFILE="profile.json")
        self.assertIn("program.py:12", (self.folder / "profile.json").read_text())

    def test_a_reduction_into_a_sharded_tensor_is_a_reduce_scatter(self):
        text = SUM + 'add_up(x.parts(), dist.tensor(100_000, "dp", mesh, int))'
        used = {kind for kind, count in self.stats(text, 4)["collectives"].items() if count}
        self.assertEqual(used, {"reduce_scatter"})


class Processes(JobTest):
    def test_imports_and_decorators_start_nothing(self):
        text = """
        before = len(os.listdir("/proc/self/task"))
        @ts.task
        def nothing(x: Region[read]): pass
        ts.index_launch(axis="dp")(nothing), dist.ShardSpec("row", "dp")
        ts.runtime.set_mapper(ts.Mapper())
        print(len(os.listdir("/proc/self/task")) - before)
        """
        self.assertEqual(self.job(text), "0\n")

    def test_ctrl_c_interrupts_a_wait_and_the_program_goes_on_or_ends(self):
        text = """
        release = threading.Event()
        @ts.task(effects=True)
        def slow(x: Region[read_write]):
            time.sleep(0.2)
            print("running", flush=True)
            release.wait(80)
            x += 1
        x = ts.zeros(())
        slow(x)
        try:
            float(x)
        except KeyboardInterrupt:
            release.set()
        print(float(x), flush=True)
        release.clear()
        slow(x), slow(x)
        ts.runtime.wait()
        """
        job = self.start(self.command(text))
        for wanted in "running\n", "1.0\n", "running\n":
            self.assertEqual(job.stdout.readline(), wanted)
            if wanted == "running\n":
                job.send_signal(signal.SIGINT)
        self.assertEqual(job.wait(20), -signal.SIGINT)
        self.assertIn("KeyboardInterrupt", job.stderr.read())

    def test_multiprocessing_children_have_runtimes_of_their_own(self):
        text = """
        import multiprocessing

        @ts.task
        def double(x: Region[read_write]):
            x *= 2

        def child(tensor):
            double(tensor)
            return tensor, ts.runtime.rank_count()

        def use_inherited():
            try:
                float(x)
            except RuntimeError as error:
                return error

        if __name__ == "__main__":
            x = ts.asarray(1.0)
            double(x)
            for method in "fork", "spawn":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    tensor, ranks = pool.apply(child, (x,))
                    ts.print(tensor, ranks)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                ts.print("forked from" in str(pool.apply(use_inherited)), x)
        """
        for ranks in 0, 2:
            self.assertEqual(self.job(text, ranks), "4.0 1\n4.0 1\nTrue 2.0\n")

    def test_tasks_of_a_c_library(self):
        (self.folder / "tasks.c").write_text("""
        #include <tsr_runtime.h>
        tsr_status axpy(tsr_call *call) {
            const struct { float a; int64_t offset; } *args = tsr_call_args(call);
            tsr_view x = tsr_call_view(call, 0), y = tsr_call_view(call, 1);
            for (int64_t i = y.lo[0]; i < y.hi[0]; i++)
                TSR_AT(double, y, i) += args->a * TSR_AT(double, x, i) + args->offset;
            return TSR_OK;
        }""")
        include = Path(__file__).parents[2] / "include"
        compile = ["cc", "-shared", "-fPIC", f"-I{include}", "tasks.c", "-o", "libtasks.so"]
        subprocess.run([*compile, ts.get_library()], cwd=self.folder, check=True)
        text = """
        @ts.task(library="./libtasks.so")
        def axpy(a: ts.f32, x: Region[read], y: Region[read_write], offset: int = 1): ...

        @ts.task(library="libtessera.so.0", maker="tsr_gemm_task")
        def gemm(a: Region[read], b: Region[read], c: Region[write]): ...

        x, y = (dist.shard(np.arange(3.0), "dp", dist.mesh("dp", 2)) for _ in range(2))
        axpy(2, x.parts(), y.parts())
        c = ts.zeros((1, 1))
        gemm(ts.asarray([[1.0, 2]]), ts.asarray([[3.0], [4]]), c)
        ts.print(y, c)
        """
        self.assertEqual(self.job(text, 2), "[1. 4. 7.] [[11.]]\n")


class Mappers(JobTest):
    WHERE = """
@ts.task
def where(x: Region[write]):
    x[:] = ts.runtime.rank()

x = dist.tensor(3, "tp", dist.mesh("tp", 3), int)
where(x.parts())
ts.print(x)
"""
    REVERSE = """
class Reverse(ts.Mapper):
    def place(self, region, mesh):
        return mesh.shape[0] - 1 - region.point[0] if region.axis == "tp" else None

ts.runtime.set_mapper(Reverse())
"""

    def test_a_mapper_places_shards_unless_the_setting_overrides_it(self):
        self.assertEqual(self.job(self.REVERSE + self.WHERE, 3), "[2 1 0]\n")
        self.assertEqual(self.job(self.REVERSE + self.WHERE, 3, TSR_MAPPER="nvl72"), "[0 1 2]\n")

    def test_a_choice_that_the_machine_cannot_follow_is_the_default(self):
        text = """
class Rack(ts.Mapper):
    def place(self, region, mesh): return "local_switch"
    def choose_collective(self, kind, size): return "sharp_ring"
    def choose_variant(self, op, arch): return "tile_ir" if arch.is_blackwell else "ptx"

ts.runtime.set_mapper(Rack())
"""
        out = self.job(text + self.WHERE, 3, ["--explain"])
        self.assertIn("[0 1 2]\n", out)
        for choice in "local_switch", "ptx", "NCCL":
            self.assertRegex(out, f"{choice}.*so the default is used")

    def test_a_variant_of_the_gemm_is_known_for_any_task(self):
        text = """
class Library(ts.Mapper):
    def choose_variant(self, op, arch): return "cublaslt"

ts.runtime.set_mapper(Library())
"""
        self.assertIn("[0 1 2]\n", self.job(text + self.WHERE, 3))

    def test_a_mapper_chooses_collectives(self):
        text = """
class Trees(ts.Mapper):
    def choose_collective(self, kind, size):
        return "tree" if kind == "all_reduce" else None

ts.runtime.set_mapper(Trees())
"""
        text += SUM + "add_up(x.parts(), total)\nts.print(total)"
        self.assertRegex(self.job(text, 3, ["--explain"]), "(?s)45.*tree")

    def test_an_unknown_name_raises_at_the_users_line(self):
        for method in "place", "choose_variant", "choose_collective":
            text = f"""
class Wrong(ts.Mapper):
    def {method}(self, *question): return "nowhere"

ts.runtime.set_mapper(Wrong())
"""
            out = self.job(text + self.WHERE, 2, fails=True)
            self.assertIn(f"ValueError: the mapper's {method} returned 'nowhere'", out)
            self.assertIn('program.py", line', out)


@needs("mpi4py")
class Mpi(JobTest):
    def test_mpi4py_shares_the_process_whichever_starts_first(self):
        check = """
add_up(x.parts(), total)
ts.print(MPI.COMM_WORLD.allreduce(int(total)), MPI.COMM_WORLD.size == ts.runtime.rank_count())
"""
        start = "from mpi4py import MPI\n"
        for text in start + SUM + check, SUM + start + check:
            mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
            local = {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo"}
            job = self.start(mpirun + self.command(text), **local)
            out, err = job.communicate(timeout=90)
            self.assertEqual((job.returncode, out), (0, "90 True\n"), err)


@needs("ipykernel")
class Jupyter(JobTest):
    def test_a_notebook_goes_on_after_a_failure_and_an_interrupt(self):
        text = '''
        from jupyter_client.manager import KernelManager
        manager = KernelManager(transport="ipc", ip="kernel")
        manager.start_kernel()
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(60)

        def cell(code, interrupts=False):
            def show(message):
                content = message["content"]
                if interrupts and "text" in content:
                    threading.Timer(0.3, manager.interrupt_kernel).start()
                elif message["msg_type"] in ("error", "execute_result"):
                    print(content.get("ename") or content["data"]["text/plain"])
            client.execute_interactive(code, output_hook=show, timeout=60, stop_on_error=False)

        try:
            cell("""import threading, tessera as ts
        go = threading.Event()
        @ts.task
        def divide(x: ts.Region[ts.write], by):
            go.wait(60)
            x[...] = 1 / by
        x = ts.zeros(())""")
            cell("divide(x, 2); print('waiting', flush=True); float(x)", interrupts=True)
            cell("go.set(); float(x)")
            cell("divide(x, 0); float(x)")
            cell("divide(x, 4); float(x)")
            cell("@ts.kernel\\ndef wrong(y): y[()] = 1\\nwrong(x)")
        finally:
            manager.shutdown_kernel()
        '''
        out = self.job(text, PATH=f"{Path(sys.executable).parent}:/usr/bin", HOME=str(self.folder))
        self.assertIn("KeyboardInterrupt\n0.5\nTaskError\n0.25\nTypeError\n", out)


if __name__ == "__main__":
    main()
