#!/usr/bin/env python3
"""Checks that includes, calls and uses of variables go only down the layers of layers.txt.

Includes are read from the sources. Calls and variables, thread-local ones too, are read by nm from
the library's objects, so the build must be up to date. As every use must go downward, there can be
no loop between layers.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

HERE = Path(__file__).resolve().parent
LIBRARY_OBJECTS = "libtessera-internals.a.p/"
SOURCES = {".c", ".h", ".cu", ".cuh", ".cpp"}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')

# Each check yields a place and what is wrong there, or None if nothing is.
Findings = Iterator[tuple[str, str | None]]


@dataclass(frozen=True)
class Layer:
    height: int
    name: str
    rule: str


def read_layers() -> dict[str, Layer]:
    """Returns the layer of each part that the list names."""
    layers = {}
    for height, line in enumerate((HERE / "layers.txt").read_text().splitlines()):
        parts, _, rule = line.partition("#")[0].partition("=")
        for part in parts.split():
            layers[part] = Layer(height, parts.split()[0].removesuffix("**"), rule.strip())
    return layers


LAYERS = read_layers()


def layer_of(file: str) -> Layer | None:
    path = PurePosixPath(file)
    parts = [file, f"{path.parent}/", *(f"{folder}/**" for folder in path.parents)]
    return next((LAYERS[part] for part in parts if part in LAYERS), None)


def objection(user: Layer, file: str, is_public: bool) -> str | None:
    """Says why a layer may not use something of that file."""
    used = layer_of(file)
    if used is None:
        return f"{PurePosixPath(file).parent}/ has no place in the order of layers"
    if used == user:
        return None
    if used.rule == "client":
        return f"no other layer may use {used.name}"
    if user.rule == "client" and not is_public:
        return f"{user.name} may use only the public headers"
    if user.rule == "public" and not is_public and used.name != "base/":
        return f"{user.name} may use only the public headers and base/"
    return f"{used.name} is above {user.name}" if used.height > user.height else None


def find_sources(root: Path) -> Iterator[Path]:
    """The tests may use anything, and build folders and hidden ones have no sources."""
    for top in sorted(root.iterdir()):
        if top.name != "tests" and not top.name.startswith((".", "build")):
            yield from (path for path in [top, *sorted(top.rglob("*"))] if path.suffix in SOURCES)


def include_objection(user: Layer, header: str) -> str | None:
    parts = PurePosixPath(header).parts
    if ".." in parts or parts[0] == "/":
        return "name it from the root of the tree"
    if parts[0] == "tests":
        return "only the tests may use tests/"
    if not any(part.startswith(parts[0] + "/") for part in LAYERS):
        return None  # it is public, a library's, or in the file's own folder
    return objection(user, "/".join(parts), is_public=parts[0] == "include")


def check_includes(root: Path) -> Findings:
    for path in find_sources(root):
        file = path.relative_to(root)
        user = layer_of(str(file))
        if user is None:
            yield str(file), f"{file.parent}/ has no place in the order of layers"
            continue
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            if match := INCLUDE.match(line):
                yield f"{file}:{number}: includes {match[1]}", include_objection(user, match[1])


def read_symbols(root: Path, build: Path) -> Iterator[tuple[str, str, bool]]:
    """Yields each source of the library with each external symbol, and whether it defines that."""
    sources = {
        command["output"]: (build / command["file"]).resolve()
        for command in json.loads((build / "compile_commands.json").read_text())
        if command["output"].startswith(LIBRARY_OBJECTS)
    }
    if not sources:
        return
    nm = ["nm", "--extern-only", "--print-file-name", "--portability", *sources]
    for line in subprocess.check_output(nm, cwd=build, text=True).splitlines():
        output, symbol, kind = line.split()[:3]
        source = sources[output.removesuffix(":")]
        if not source.is_relative_to(build):  # or else the build has generated it
            yield str(source.relative_to(root)), symbol, kind not in "Uvw"


def check_symbols(root: Path, build: Path) -> Findings:
    symbols = list(read_symbols(root, build))
    definers = {symbol: file for file, symbol, defines in symbols if defines}
    headers = "".join(path.read_text() for path in (root / "include").rglob("*.h"))
    public = set(re.findall(r"\btsr_\w+", headers))
    for file, symbol, defines in symbols:
        user = layer_of(file)
        if user and not defines and symbol in definers:
            why = objection(user, definers[symbol], symbol in public)
            yield f"{file}: uses {symbol} of {definers[symbol]}", why


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=HERE.parent, help="the source tree")
    parser.add_argument("--build", type=Path, help="the build folder; by default ROOT/build")
    args = parser.parse_args()
    root = args.root.resolve()
    build = (args.build or root / "build").resolve()

    try:
        results = {
            "includes": list(check_includes(root)),
            "uses of symbols": list(check_symbols(root, build)),
        }
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot read the tree or its build; is {build} up to date? {error}")
    is_in_order = True
    for what, findings in results.items():
        faults = [f"{place}: {why}" for place, why in findings if why]
        for fault in faults:
            print(fault, file=sys.stderr)
        print(f"{len(findings)} {what} checked, {len(faults)} out of order")
        is_in_order &= bool(findings) and not faults
    return 0 if is_in_order else 1


if __name__ == "__main__":
    sys.exit(main())
