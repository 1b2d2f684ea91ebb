"""Builds and runs the code in the README and in docs/, as it stands on the page.

A block of C is one of these:
- a program, if it has a main. It runs on 1, 3 and 8 ranks, and the page must go on to show all that
  it prints;
- a plugin, if it has a TSR_MAPPER;
- a fragment, which is compiled after the declarations of context.h.

A first line such as /* name.c */ names the file. The tutorial's lines that start with $ are run
too, and must print what follows them, where ... stands for anything. Nothing runs on a GPU.
Links, anchors and the source's mentions of pages are checked as well.

Usage: test_docs.py BUILD_DIR NVCC [UNITTEST_ARGUMENT...], where NVCC may be empty.
"""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD, NVCC = Path(sys.argv[1]).resolve(), sys.argv[2]
CC = "cc -std=c11 -Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags tessera)"
LIBS = "$(pkg-config --libs tessera) -lm"

ENV = {name: value for name, value in os.environ.items() if not name.startswith("TSR_")} | {
    "PATH": f"{BUILD}/tools:{os.environ['PATH']}",
    "PKG_CONFIG_PATH": f"{BUILD}/meson-uninstalled:{os.environ.get('PKG_CONFIG_PATH', '')}",
    "CPATH": str(ROOT / "include"),
    "LD_LIBRARY_PATH": ":".join(filter(None, [str(BUILD), os.environ.get("LD_LIBRARY_PATH")])),
}


@dataclass
class Block:
    page: Path
    line: int
    language: str
    code: str
    after: str  # the page's text, up to its next block

    @property
    def name(self):
        named = re.match(r"/\* (\w+)\.c \*/", self.code)
        return named[1] if named else f"{self.page.stem}_{self.line}"

    @property
    def kind(self):
        if self.language != "c":
            return self.language
        if re.search(r"^int main\(", self.code, re.M):
            return "program"
        return "plugin" if re.search(r"^TSR_MAPPER\(", self.code, re.M) else "fragment"


def blocks_of(page):
    text = page.read_text()
    for found in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S):
        line = text.count("\n", 0, found.start(2)) + 1
        yield Block(page, line, found[1], found[2], text[found.end() :].split("\n```")[0])


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def as_file(fragment):
    """Puts what is not an #include or a static definition into a function."""
    outer = re.compile(r"^#include.*|^static [^\n]*\{\n(?s:.*?)^\}|^static (?s:.*?);$", re.M)
    body = outer.sub(lambda found: "\n" * found[0].count("\n"), fragment.code)
    place = f"#line {fragment.line} {json.dumps(str(fragment.page))}"
    return "\n".join([*outer.findall(fragment.code), "void fragment(void) {", place, body, "}\n"])


class InScratch(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def shell(self, command, status=0):
        """Returns its standard output, and then its standard error."""
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=self.folder,
            env=ENV if "--dry-run" in command else ENV | {"TSR_GPU": "off"},
            capture_output=True,
            text=True,
            timeout=60,
        )
        self.assertEqual(done.returncode, status, f"{command}\n{done.stdout}{done.stderr}")
        return done.stdout + done.stderr

    def save(self, name, text):
        (self.folder / name).write_text(text)

    def blocks(self, kind):
        found = [block for block in BLOCKS if block.kind == kind]
        self.assertTrue(found, f"the manual has no {kind}")
        return found


class Programs(InScratch):
    def test_each_prints_what_its_page_says(self):
        for block in self.blocks("program"):
            with self.subTest(block.name):
                self.save("program.c", block.code)
                self.shell(f"{CC} -DTSR_CHECK program.c -o program {LIBS}")
                printed = self.shell("TSR_CHECK=1 ./program")
                self.assertTrue(printed.strip())
                for line in printed.splitlines():
                    self.assertRegex(block.after, rf"[\s`]{re.escape(line)}[\s`]")
                for ranks in 3, 8:
                    self.assertEqual(self.shell(f"tsr-launch -n {ranks} ./program"), printed)

    def test_the_tutorials_commands(self):
        for block in blocks_of(ROOT / "docs/tutorial.md"):
            self.save(f"{block.name}.c", block.code)
            commands = re.findall(r"^    \$ (.*)\n((?:    (?!\$ ).*\n)*)", block.after, re.M)
            self.assertTrue(commands, f"nothing runs {block.name}")
            for command, shown in commands:
                parts = [re.escape(" ".join(part.split())) for part in shown.split("...")]
                status = int(shown.lstrip().startswith("tessera:"))
                printed = " ".join(self.shell(command, status).split())
                self.assertRegex(printed, f"^{'.*'.join(parts)}$", command)

    def test_described_machines(self):
        for block in self.blocks("json"):
            if "tessera_machine" in block.code:
                self.save("machine.json", block.code)
                heat = shlex.quote(f"{BUILD}/examples/heat")
                self.shell(f"tsr-launch --dry-run --machine machine.json -n 2 {heat}")


class Mappers(InScratch):
    """Those of docs/mappers.md do what it says."""

    heat = shlex.quote(f"{BUILD}/examples/heat") + " --size 64 --steps 4"

    def build(self, name):
        (block,) = (block for block in self.blocks("plugin") if block.name == name)
        self.save(f"{name}.c", block.code)
        self.shell(f"{CC} -shared -fPIC {name}.c -o {name}.so")

    def bytes_of_heat(self, settings):
        printed = self.shell(f"{settings} TSR_STATS=stats.json tsr-launch -n 4 {self.heat}")
        self.assertIn("the result is right", printed)
        return json.loads((self.folder / "stats.json").read_text())["bytes_sent"]

    def test_each_has_a_test_here(self):
        for block in self.blocks("plugin"):
            self.assertTrue(hasattr(self, f"test_{block.name}"), block.name)

    def test_cyclic(self):
        self.build("cyclic")
        self.assertEqual(self.bytes_of_heat("TSR_MAPPER=./cyclic.so") // self.bytes_of_heat(""), 10)

    def test_follow(self):
        self.build("follow")
        settings = "TSR_MAPPER=./follow.so"
        self.assertGreater(self.bytes_of_heat(f"{settings} TSR_MAPPER_ARGS=task=step"), 0)
        self.assertIn("say which task", self.shell(f"{settings} {self.heat}", status=1))

    def test_racks(self):
        self.build("racks")
        dry_run = "tsr-launch --dry-run --explain --machine=nvl72x4 --play=0,100 -n 288"
        gemm = shlex.quote(f"{BUILD}/examples/tp_gemm") + " --mesh tp=9,dp=32"
        for settings in "", "TSR_MAPPER=./racks.so":
            printed = self.shell(f"{settings} {dry_run} {gemm}")
            self.assertIn("on 288 ranks, at most 1 point on each", printed)
            self.assertEqual("tp across cliques" in printed, not settings)
            self.assertEqual("tp within a clique" in printed, bool(settings))


class Fragments(InScratch):
    context = "-include " + shlex.quote(str(HERE / "context.h"))

    def compile(self, block, options=""):
        self.save("fragment.c", as_file(block))
        page = block.page.stem.replace("-", "_")
        self.shell(
            f"{CC} -fsyntax-only -Wno-unused -Wno-unused-parameter {options} -DPAGE_{page} "
            f"{self.context} fragment.c"
        )

    def test_c(self):
        for block in self.blocks("fragment"):
            if block.page.stem != "mpi":
                with self.subTest(block.name):
                    self.compile(block)

    def test_python(self):
        for block in self.blocks("python"):
            ast.parse(block.code, block.name)

    def test_no_block_is_of_an_unknown_kind(self):
        known = {"program", "plugin", "fragment", "cuda", "json", "python"}
        not_code = {"", "sh", "text", "cmake", "meson", "ini", "dot"}
        self.assertEqual([x.name for x in BLOCKS if x.kind not in known | not_code], [])

    def with_mpi(self):
        flags = self.shell("pkg-config --cflags ompi-c || pkg-config --cflags mpich || echo none")
        if "none" in flags.split():
            self.skipTest("there is no mpi.h")
        for block in blocks_of(ROOT / "docs/mpi.md"):
            self.compile(block, flags.splitlines()[0].replace("-I", "-isystem "))

    def with_nvcc(self):
        """The blocks of CUDA, and the strings of it in blocks of C, as one file."""
        if not NVCC:
            self.skipTest("there is no nvcc")
        sources = [block.code for block in self.blocks("cuda")]
        for block in BLOCKS:
            strings = re.findall(r'^static const char \w+\[\] =((?:\s+".*")+);', block.code, re.M)
            texts = [ast.literal_eval(f"({string})") for string in strings]
            sources += [text for text in texts if "__kernel " not in text]  # which is OpenCL C
        self.assertGreater(len(sources), len(self.blocks("cuda")))
        self.save("all.cu", "\n".join(sources))
        self.shell(
            f"{shlex.quote(NVCC)} -std=c++17 -arch=sm_90 -ptx $(pkg-config --cflags tessera) "
            f"{self.context} all.cu"
        )


class Api(InScratch):
    """docs/reference.md names every public call, and nothing that the headers lack."""

    calls = (ROOT / "docs/reference.md").read_text().split("\n## Settings")[0]
    named = set(re.findall(r"`((?:tsr|TSR)_\w+)[`(]", calls))
    headers = "".join(header.read_text() for header in ROOT.glob("include/*.h"))

    def test_no_call_is_missing(self):
        library = shlex.quote(f"{BUILD}/libtessera.so")
        exported = self.shell(f"nm -D --defined-only -j {library}").split()
        self.assertIn("tsr_init", exported)
        macros = re.findall(r"^#define (tsr_\w+)\(", self.headers, re.M)
        public = {name for name in exported + macros if not name.endswith("_")}
        self.assertEqual(public - self.named, set())

    def test_no_name_is_made_up(self):
        self.assertEqual(self.named - set(re.findall(r"\w+", self.headers)), set())


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Links(unittest.TestCase):
    def links(self, page):
        """Yields the file and the anchor of each link within the tree."""
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page)):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor

    def test_each_link_has_a_target(self):
        for page in {*PAGES, *ROOT.glob("*.md")}:
            for target, anchor in self.links(page):
                with self.subTest(f"{page.name} links to {target.name}#{anchor}"):
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors_of(target))

    def test_the_readme_links_to_each_page(self):
        linked = {target for target, _ in self.links(PAGES[0])}
        self.assertEqual(set(PAGES[1:]) - linked, set())

    def test_the_source_names_only_pages_that_exist(self):
        missing = []
        for folder, subfolders, files in os.walk(ROOT):
            if Path(folder, "build.ninja").exists() or Path(folder).name in (".git", "__pycache__"):
                subfolders.clear()
                continue
            for path in (Path(folder, name) for name in files):
                names = (
                    re.findall(rb"\bdocs/[\w-]+\.md", path.read_bytes()) if path.is_file() else []
                )
                missing += [(path, name) for name in names if not (ROOT / name.decode()).exists()]
        self.assertEqual(missing, [])


if __name__ == "__main__":
    result = unittest.main(argv=[sys.argv[0], *sys.argv[3:]], exit=False, verbosity=2).result
    sys.exit(77 if len(result.skipped) == result.testsRun else not result.wasSuccessful())
