"""Usage: test_abi.py ABI_SCRIPT

Changes a small library in each way that matters, and checks the script's result.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = sys.argv.pop(1)
HEADER = """
#define API __attribute__((visibility("default")))
enum { TSR_LIMIT = 4, TSR_OTHER_LIMIT = 8 };
typedef enum tsr_status { TSR_OK = 0, TSR_ERROR = 1 } tsr_status;
typedef struct tsr_header { long size; } tsr_header;
typedef struct tsr_point { long x, y; } tsr_point;
typedef struct tsr_go_desc { tsr_header header; long tag; int priority; } tsr_go_desc;
typedef struct tsr_place_query { const tsr_point *point; long count; } tsr_place_query;
typedef struct tsr_mapper { long size; int (*place)(const tsr_place_query *); } tsr_mapper;
API tsr_status tsr_go(const tsr_go_desc *desc, int times);
API int tsr_stop(void);
"""
APPENDED = ("int priority;", "int priority; double flops;")
ADDITIONS = [
    APPENDED,
    ("long count;", "long count; int more;"),
    ("query *);", "query *); void *state;"),
    ("TSR_ERROR = 1", "TSR_ERROR = 1, TSR_LATE = 2"),
    ("API int tsr_stop", "API int tsr_new(void); API int tsr_stop"),
]
BREAKS = [
    ("int priority;", "int priority; int in_the_padding;"),
    ("long tag;", "long early; long tag;"),
    ("long tag; int priority;", "double tag; int priority; double flops;"),
    ("long tag; int priority;", "long tag;"),
    ("long x, y;", "long x, y, z;"),
    ("long x, y;", "long y, x;"),
    ("long count;", "int count;"),
    ("int (*place)", "long (*place)"),
    ("TSR_ERROR = 1", "TSR_ERROR = 2"),
    ("TSR_OTHER_LIMIT = 8", "TSR_OTHER_LIMIT = 9"),
    ("int times", "long times"),
    ("int times", "int times, int more"),
    ("tsr_stop", "tsr_halt"),
]


class AbiCheck(unittest.TestCase):
    def check(self, change=("", ""), *options, soname="libx.so.0", extra=(), missing=()):
        self.assertIn(change[0], HEADER)
        header = HEADER.replace(*change)
        (self.work / "tsr_x.h").write_text(header)
        names = {*re.findall(r"API \w+ (\w+)\(", header), *extra} - {*missing}
        library = self.work / "libx.so"
        subprocess.run(
            ["cc", "-shared", "-nostdlib", f"-Wl,-soname,{soname}", "-o", library, "-xc", "-"],
            input="".join(f"void {name}(void) {{}}" for name in names).encode(),
            check=True,
        )
        paths = [f"--library={library}", f"--headers={self.work}", f"--baseline={self.work}/x.abi"]
        done = subprocess.run([SCRIPT, *paths, *options], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def expect(self, result, status, text):
        self.assertIn(text, result[1])
        self.assertEqual(result[0], status, result[1])

    def setUp(self):
        self.work = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.work)
        self.expect(self.check(("", ""), "--renew"), 0, "Renewed")

    def test_additions_pass_and_are_noted(self):
        for change in ADDITIONS:
            with self.subTest(change):
                self.expect(self.check(change), 0, "break no built program")

    def test_breaks_fail(self):
        for change in BREAKS:
            with self.subTest(change):
                self.expect(self.check(change), 1, "This breaks")
        self.expect(self.check(soname="libx.so.1"), 1, "This breaks")

    def test_renewing_makes_a_promise(self):
        self.expect(self.check(APPENDED, "--exact"), 1, "flops")
        self.check(APPENDED, "--renew")
        self.expect(self.check(APPENDED, "--exact"), 0, "is the baseline's")
        self.expect(self.check(), 1, "This breaks")
        self.assertNotIn(str(self.work), (self.work / "x.abi").read_text())

    def test_exports_are_the_declared_ones(self):
        self.expect(self.check(("tsr_stop", "stop")), 1, "stop is exported, and not tsr_*")
        self.expect(self.check(extra=["tsr_inner"]), 1, "tsr_inner is exported, and not declared")
        self.expect(self.check(missing=["tsr_go"]), 1, "tsr_go is declared, and not exported")


if not shutil.which("abidiff"):
    print("skipped: there is no abidiff")
    sys.exit(77)
unittest.main()
