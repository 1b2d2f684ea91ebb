"""Usage: test_reading.py TSR_REPORT. Profiles as other tools save them, cut short, and wrong."""

import gzip
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from traces import Report, Trace, relay

PROGRAM = Path(sys.argv.pop(1)).resolve()
HEAD = b'{"otherData":{"tessera":1},"traceEvents":[\n'
SLICE = b'{"ph":"X","cat":"task","pid":1,"tid":1,"ts":1,"dur":1'


class Reading(unittest.TestCase):
    def test_a_profile_that_was_saved_again_gives_the_same_page(self):
        trace = relay(names=("é😀", 'a"\\/b', "c"))
        text, whole = trace.text(), trace.whole()
        unknown = [
            {"ph": "X", "cat": "new", "ts": "?", "args": {"after": {}}},
            {"ph": "s", "id": 1},
        ]
        forms = [
            b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
            json.dumps(whole, separators=(",", ":")).encode(),
            json.dumps(whole, indent="\t", sort_keys=True).encode(),
            json.dumps(
                {"traceEvents": whole["traceEvents"] + unknown, "otherData": trace.other}
            ).encode(),
            text.replace(b'"ts": 10,', b'"ts": 1.0E+1,').replace(b"/", b"\\/"),
            text.replace(b"\n", b" " * 5000 + b"\n").replace(
                b'"args": {', b'"args": {"flops": null,'
            ),
            text[: text.rindex(b"}")],
        ]
        plain = Report(PROGRAM, text)
        self.assertEqual(plain.data["labels"][0]["name"], "é😀")
        for number, form in enumerate(forms):
            self.assertEqual(Report(PROGRAM, form).page, plain.page, number)

    def test_the_order_of_events_does_not_matter(self):
        whole = relay().whole()
        whole["traceEvents"].reverse()
        plain, turned = Report(PROGRAM, relay().text()), Report(PROGRAM, json.dumps(whole).encode())
        self.assertEqual((turned.said, turned.data["ranks"]), (plain.said, plain.data["ranks"]))

    def test_a_profile_that_is_cut_short_gives_what_it_had(self):
        text = relay().text()
        for size in range(1, len(text) - 3, 29):
            part = text[:size]
            slices = sum(b'"X"' in line for line in part.splitlines() if b"}}" in line)
            made = Report(PROGRAM, part)
            line = part.count(b"\n") + 1
            if slices:
                self.assertIn(f"cut short at line {line},", made.said)
                self.assertIn("cut short", made.page)
                self.assertEqual(
                    sum(each["slices"] for each in made.data["labels"] if each), slices
                )
            else:
                self.assertEqual(made.status, 1)
                self.assertIn(f"it stops at line {line}, before any slice", made.said)

    def test_mistakes_are_named_and_leave_no_page(self):
        cases = [
            (b'{"traceEvents":[]}', 'it has no "tessera"'),
            (b"[" + SLICE + b"}]", "not a profile from tsr-launch --profile"),
            (b'{"otherData":{"tessera":1}}', 'it has no "traceEvents"'),
            (
                b'{"otherData":{"tessera":2},"traceEvents":[]}',
                "version 2, and this tsr-report reads 1",
            ),
            (
                b'{"otherData":{"tessera":1,"ranks":5000}}',
                '"ranks" must be a number from 1 to 4096',
            ),
            (
                HEAD + SLICE + b"}\r\n" + SLICE + b"}]}",
                "line 3: this is not JSON: there is '{' where",
            ),
            (HEAD + b"1]}", "line 2: an event must be an object"),
            (HEAD + b'{"ph":"X","cat":"task","pid":1,"tid":1,"ts":1}]}', 'the event has no "dur"'),
            (HEAD + SLICE + b',"dur":-1}]}', '"dur" is -1, and must be from 0'),
            (HEAD + SLICE + b',"pid":0}]}', '"pid" is 0'),
            (HEAD + SLICE + b',"ts":"1"}]}', '"ts" must be a number'),
            (HEAD + SLICE + b',"ts":1e999}]}', "1e999 is not a number"),
            (HEAD + SLICE + b',"args":{"after":["x"]}}]}', '"after" must be a list of numbers'),
            (HEAD + SLICE + b',"cat":"nccl","args":{"to":[[1]]}}]}', '"to" must be pairs'),
            (HEAD + SLICE + b',"name":"a\\q"}]}', "there is 'q' where an escape"),
            (HEAD + SLICE + b',"x":' + b"[" * 100000, "nested more than 64 deep"),
            (HEAD + b"]}\n" + HEAD + b"]}", "line 3: there is more after the end"),
            (relay().text().decode().encode("utf-16"), "UTF-16"),
            (gzip.compress(relay().text()), "it is compressed"),
        ]
        for text, part in cases:
            made = Report(PROGRAM, text)
            self.assertIn(part, made.said)
            self.assertEqual((made.status, made.page), (1, ""), part)

    def test_the_command_line(self):
        with tempfile.TemporaryDirectory() as folder:

            def run(*words):
                return subprocess.run([PROGRAM, *words], cwd=folder, capture_output=True, text=True)

            Path(folder, "a.json").write_bytes(relay().text())
            Path(folder, "empty.json").touch()
            self.assertIn("The run took 1.00 ms on 2 ranks.", run("a.json", "-o", "a.html").stdout)
            self.assertIn("it is empty", run("empty.json", "-o", "a.html").stderr)
            self.assertIn("give it alone", run("a.json", "a.json", "-o", "a.html").stderr)
            self.assertIn("--roof takes", run("a.json", "--roof", "5").stderr)
            page = Path(folder, "a.html").read_text()
            self.assertEqual(page, Report(PROGRAM, relay().text()).page)

    def test_names_are_valid_text_and_cannot_steer_a_terminal(self):
        names = "a\udcffb\udced\udca0\udc80", "\x1b[2J\x9b\0\n.", "é" * 5000
        made = Report(PROGRAM, relay(names).text().replace(b"u001b", b"ud800\\u001b"))
        found = {label["name"] for label in made.data["labels"] if label} - {"wait"}
        self.assertEqual(found, {"a\ufffdb\ufffd\ufffd\ufffd", "\ufffd [2J   .", "é" * 125 + "…"})

    def test_too_many_names_are_gathered(self):
        trace = Trace(1)
        for number in range(21000):
            trace.slice(0, ["worker"], "task", f"t{number}", number, number + 1)
        made = Report(PROGRAM, trace.text())
        self.assertIn("too many names", made.said)
        self.assertEqual(made.data["labels"][-1]["slices"], 1000)


unittest.main()
