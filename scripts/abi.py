#!/usr/bin/env python3
"""Compares the library's ABI with the stored baseline, by libabigail, or renews the baseline.

libabigail reads a probe, and not the library itself: an object with the library's soname, and a
variable for each of its exports and for each type and constant of the headers. So the library needs
no debug information, its private types stay out, and what no function's type mentions is covered:
mappers, and the items of lists.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent

# These may grow at their end, as may all that start with a tsr_header. Each is passed with its
# size, or is made by the library and reached only by a pointer of its own.
MAY_GROW = re.compile(
    r"tsr_(access|axis|buffer|define|field|gemm_args|include|layout|mapper|parameter|projection"
    r"|tensor|variant|\w+_query|(access|gpu|launch|rank|tensor|variant)_info|collective_choice"
    r"|file_contents|machine)"
)

ABIDIFF_CHANGED = (4, 12)  # exit statuses that mean a change, not an error


def run(
    *command: str | Path, given: str = "", verdicts: tuple[int, ...] = ()
) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True)
    except FileNotFoundError:
        sys.exit(f"abi.py: there is no {command[0]}; it needs cc, binutils and abigail-tools")
    if done.returncode not in (0, *verdicts):
        sys.exit(f"{done.stdout}abi.py: {command[0]} failed")
    return done


def exports_of(library: Path, declarations: str) -> list[str]:
    """The exports must be what the headers declare, and must all be named tsr_*."""
    exported = set(run("nm", "-D", "--defined-only", "-j", library).stdout.split())
    declared = set(re.findall(r'visibility\("default"\)\)\)[^;(]*?(\w+)\s*[(;]', declarations))
    faults = [f"{name} is exported, and not tsr_*" for name in exported if name[:4] != "tsr_"]
    faults += [f"{name} is exported, and not declared" for name in exported - declared]
    faults += [f"{name} is declared, and not exported" for name in declared - exported]
    if faults:
        sys.exit("\n".join(sorted(faults)))
    return sorted(exported)


def probe_variables(exports: list[str], declarations: str) -> list[str]:
    variables = [f"__typeof__({name}) *export_{name};" for name in exports]
    for kind, name in re.findall(r"\b(struct|union|enum) (tsr_\w+) {", declarations):
        variables.append(f"{kind} {name} *type_{name};")
    for body in re.findall(r"\benum {(.*?)}", declarations, re.DOTALL):
        for name in re.findall(r"(?:^|,)\s*(TSR_\w+)", body):
            variables.append(f"enum value_{name} {{ {name}_is = {name} }} constant_{name};")
    return variables


def describe(library: Path, headers: Path, work: Path) -> str:
    cc = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", f"-I{headers}", "-xc", "-"]
    includes = "".join(
        f"#include <{header.name}>\n"
        for header in sorted(headers.glob("*.h"))
        if not header.name.startswith("tsr_device")
    )
    declarations = run(*cc, "-E", "-P", given=includes).stdout
    variables = probe_variables(exports_of(library, declarations), declarations)
    soname = re.search(r"SONAME.*\[(.*)\]", run("readelf", "-d", library).stdout)
    if not soname:
        sys.exit(f"{library} has no soname")

    probe = work / "probe.so"
    linking = ["-g", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{soname[1]}"]
    run(*cc, *linking, "-o", probe, given=includes + "\n".join(variables))
    left_out = ["architecture", "comp-dir-path", "corpus-path", "elf-needed", "show-locs"]
    return run("abidw", *(f"--no-{x}" for x in left_out), "--type-id-style", "hash", probe).stdout


def structs_of(abi: ElementTree.Element) -> dict[str, ElementTree.Element]:
    return {x.attrib["name"]: x for x in abi.iterfind(".//class-decl[@size-in-bits]")}


def without_growth(new: str, old: str) -> str:
    """Cuts each struct that may grow to its old size. A field in the old padding stays, and counts
    as a break: programs leave anything there, and the size does not tell them apart."""
    abi = ElementTree.fromstring(new)
    structs = structs_of(abi)
    for name, before in structs_of(ElementTree.fromstring(old)).items():
        has_header = before.find("data-member[1]/var-decl[@name='header']") is not None
        if name not in structs or not (has_header or MAY_GROW.fullmatch(name)):
            continue
        struct, size = structs[name], int(before.attrib["size-in-bits"])
        for member in struct.findall("data-member"):
            if int(member.attrib["layout-offset-in-bits"]) >= size:
                struct.remove(member)
        struct.set("size-in-bits", str(min(size, int(struct.attrib["size-in-bits"]))))
    return ElementTree.tostring(abi, encoding="unicode").replace('"', "'").replace(" />", "/>")


def differences(old: str, new: str, work: Path, *options: str) -> str:
    (work / "old.abi").write_text(old)
    (work / "new.abi").write_text(new)
    done = run("abidiff", *options, work / "old.abi", work / "new.abi", verdicts=ABIDIFF_CHANGED)
    return done.stdout if done.returncode else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--renew", action="store_true", help="store the present ABI")
    action.add_argument("--exact", action="store_true", help="refuse additions too")
    parser.add_argument("--library", type=Path, help="by default it is built in build/")
    parser.add_argument("--headers", type=Path, default=ROOT / "include")
    parser.add_argument("--baseline", type=Path, default=ROOT / "packaging/libtessera.abi")
    given = parser.parse_args()
    if not given.renew and not given.baseline.is_file():
        parser.error(f"there is no {given.baseline}")
    if not given.library:
        run("meson", "compile", "-C", ROOT / "build", "tessera")

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        abi = describe(given.library or ROOT / "build/libtessera.so", given.headers, work)
        old = given.baseline.read_text() if given.baseline.exists() else abi
        changes = differences(old, abi, work, "--harmless")
        breaks = differences(old, without_growth(abi, old), work, "--no-added-syms")

    print(breaks or changes, end="")
    if breaks:
        print("This breaks programs and mappers that were built against the baseline.")
        print("Undo it, or renew the baseline; if that ABI was released, raise the soversion too.")
    elif changes:
        print("These changes break no built program. scripts/abi.py --renew makes them promises.")
    else:
        print("The ABI is the baseline's.")
    if given.renew:
        given.baseline.write_text(abi)
        print(f"Renewed {given.baseline}.")
        return 0
    return int(bool(breaks or given.exact and changes))


if __name__ == "__main__":
    sys.exit(main())
