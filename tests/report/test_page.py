"""Usage: test_page.py TSR_REPORT RACK CLASS. The page in a real browser, used as a person would."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from browser import CHROMIUM, CTRL, SHIFT, Browser
from traces import Report, Trace, relay

PROGRAM, RACK = sys.argv.pop(1), sys.argv.pop(1)
CARDS = ["timeline", "path", "tasks", "idle", "balance", "traffic", "hiding", "memory", "roofline"]
CANVAS = "document.querySelector('canvas')"
# Of the canvas, in pixels.
GUTTER, PATH_Y, FIRST_ROW = 124, 29, 46
FIRST_TASK, TRANSFER = [0x3D, 0x7F, 0xD0], [0xF2, 0x9A, 0x3F]


class Page(unittest.TestCase):
    browser: Browser

    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.file = Path(folder.name, "page.html")

    def tearDown(self):
        self.assertEqual(self.browser.problems, [])
        self.assertEqual(self.browser.requests, [self.file.resolve().as_uri()])

    def open(self, text=None, *options, width=1240):
        if text:
            self.file.write_text(Report(PROGRAM, text, *options).page)
        self.browser.open(self.file, width, 1400)
        self.assertEqual(self.browser.problems, [])
        self.assertNotRegex(
            self.browser.run("document.querySelector('main').outerHTML"), "NaN|undefined|Infinity"
        )

    def text(self, selector):
        return " ".join(self.browser.run(f"document.querySelector('{selector}').innerText").split())

    def box(self, selector):
        return self.browser.run(
            f"document.querySelector(`{selector}`).getBoundingClientRect().toJSON()"
        )

    def click(self, selector):
        box = self.box(selector)
        self.browser.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def view(self):
        """In µs."""
        return [self.browser.run(f"{CANVAS}.dataset.{end} / 1000") for end in ("from", "to")]

    def at(self, time, y):
        """Where in the window a time is, at a height in the canvas."""
        box, (start, end) = self.box("canvas"), self.view()
        return box["x"] + GUTTER + (time - start) / (end - start) * (box["width"] - GUTTER), box[
            "y"
        ] + y

    def tip(self, time, y):
        self.browser.mouse("Moved", *self.at(time, y))
        return (
            "" if self.browser.run("document.getElementById('tip').hidden") else self.text("#tip")
        )

    def pixel(self, time, y):
        x = self.at(time, y)[0] - self.box("canvas")["x"]
        return self.browser.run(
            f"[...{CANVAS}.getContext('2d').getImageData({x}, {y}, 1, 1).data]"
        )[:3]

    def assert_view(self, start, end, within=3):
        for found, expected in zip(self.view(), (start, end), strict=True):
            self.assertAlmostEqual(found, expected, delta=within)

    def zoom_to(self, start, end):
        self.browser.drag(self.at(start, PATH_Y), self.at(end, PATH_Y)[0], SHIFT)


class Small(Page):
    def test_each_card_has_its_figures(self):
        self.open(relay().text(), "--roof", "8,0.02")
        self.assertEqual(
            self.browser.run("[...document.querySelectorAll('.card')].map(c => c.id)"), CARDS
        )
        expected = {
            "opening": "The run took 1.00 ms on 2 ranks. Its 2 workers ran tasks for 50%",
            "path": "transfer of make main.c:30 rank 1 1 160 µs 16%",
            "tasks": "other main.c:20 1 200 µs 200 µs 200 µs 20%",
            "idle": "Waiting for another rank's tasks 400 µs 20%",
            "balance": "Rank 1 has most work, 1.20 times the mean",
            "traffic": "5 kB in 1 message",
            "hiding": "50% of 160 µs",
            "memory": "9 kB of host memory, on rank 1",
            "roofline": "make main.c:10 200 2 GFLOP/s 50% of memory's roof",
        }
        for card, part in expected.items():
            self.assertIn(part, self.text(f"#{card}"))

    def test_the_timeline_shows_what_ran(self):
        self.open(relay().text())
        self.assertEqual((self.pixel(300, PATH_Y), self.pixel(560, PATH_Y)), (FIRST_TASK, TRANSFER))
        self.assertIn("160 µs on rank 1", self.tip(500, PATH_Y))
        self.assertRegex(
            self.tip(200, FIRST_ROW + 10),
            "make main.c:10 400 µs, from 10.000 µs launch 1, point 0, 4 kB",
        )
        self.assertEqual(self.tip(800, FIRST_ROW + 10), "")
        tall = self.box("canvas")["height"]
        box = self.box("canvas")
        self.browser.click(box["x"] + 20, box["y"] + FIRST_ROW + 10)
        self.assertLess(self.box("canvas")["height"], tall - 3 * 17)

    def test_each_way_to_zoom_and_move(self):
        self.open(relay().text())
        self.zoom_to(400, 600)
        self.assert_view(400, 600)
        self.assertEqual(self.pixel(590, PATH_Y), [0xF0, 0xB8, 0xB0])
        self.browser.drag(self.at(500, PATH_Y), self.at(450, PATH_Y)[0])
        self.assert_view(450, 650)
        self.click("[title='Zoom out']")
        self.assert_view(350, 750)
        self.browser.mouse("Wheel", *self.at(550, PATH_Y), deltaX=0, deltaY=-100, modifiers=CTRL)
        self.assert_view(429, 671)
        self.click("[title='Show the whole run']")
        self.assert_view(0, 1000, 0)
        for kind in "Pressed", "Released":
            self.browser.mouse(kind, *self.at(800, PATH_Y), button="left", clickCount=2)
        self.assert_view(600, 850)
        self.browser.call("Input.dispatchKeyEvent", type="keyDown", key="0")
        self.browser.settle()
        self.assert_view(0, 1000, 0)
        self.click("#path tr:nth-child(5) button")
        self.assert_view(540, 640, 0)

    def test_names_stay_text(self):
        names = [
            "</script><script>throw 1</script>",
            "<img src=x onerror='throw 2'><!--<script>",
            "\"'&lt;\\\u2028`${x}\udcff",
        ]
        trace = relay(names, site="<b>", program="</title><i>", host="<u>", gpu="</h1>")
        trace.task(0, 1000, 9000, flops=1)
        self.open(trace.text())
        for name in names:
            self.assertIn(" ".join(name.replace("\udcff", "\ufffd").split()), self.text("#tasks"))
        self.assertIn(f'"{names[1]}" (<b>:30)', self.text("#opening"))
        self.assertIn(f"{names[0]} <b>:10", self.tip(200, FIRST_ROW + 10))
        self.assertEqual(self.browser.run("document.title"), "</title><i>")
        self.assertEqual(
            self.browser.run("document.querySelectorAll('img, i, u, script').length"), 2
        )

    def test_a_lone_gpu_on_a_narrow_screen(self):
        trace = Trace(1, gpu="NVIDIA H100 80GB HBM3")
        trace.launch("gemm" * 60, "main.c:3")
        trace.task(0, 1, 1001, ("stream", 0), flops=494.5e9, bytes=1e8, estimated=True)
        self.open(trace.text(), width=420)
        self.assertRegex(
            self.text("#roofline"), "50% of arithmetic's roof.*data sheet of the H100 SXM"
        )
        self.assertIn("No rank sent", self.text("#traffic"))
        self.assertEqual(self.browser.run("document.documentElement.scrollWidth"), 420)

    def test_a_profile_that_is_cut_short(self):
        text = relay().text()
        for size in text.index(b'"task"'), text.rindex(b'"task"'):
            self.open(text[:size])
            self.assertIn("cut short", self.text(".caveat"))


class Large(Page):
    def most_drawn(self, action):
        """The most shapes and pieces of cover that a frame takes, which is what it costs."""
        self.browser.run("""
            window.calls = 0;
            for (const [owner, name] of window.counting ? [] : [[Cover, 'add'], [Painter, 'box']]) {
                const plain = owner.prototype[name];
                owner.prototype[name] = function (...all) { calls++; plain.apply(this, all); };
            }
            window.counting = true""")
        action()
        return self.browser.run("calls")

    def test_72_ranks_and_a_million_tasks(self):
        with subprocess.Popen([RACK, "72", "869", "41"], stdout=subprocess.PIPE) as rack:
            # Its address space is limited to 400 MB, and the profile has 255.
            command = [
                "sh",
                "-c",
                'ulimit -v 400000; exec "$@"',
                "sh",
                PROGRAM,
                "-",
                "-o",
                str(self.file),
            ]
            subprocess.run(command, stdin=rack.stdout, stdout=subprocess.DEVNULL, check=True)
        self.assertLess(self.file.stat().st_size, 6e6)
        self.open()
        self.assertIn("A slow rank. Rank 41 on node10", self.text("#opening"))
        self.assertIn("1,001,088 points", self.text("#tasks"))
        self.assertIn("in 123,256 messages", self.text("#traffic"))
        top_of = [FIRST_ROW + 8 * rank + 1 for rank in range(72)]
        self.assertEqual(self.pixel(500e3, top_of[41]), FIRST_TASK)
        self.assertNotEqual(self.pixel(500e3, top_of[40]), FIRST_TASK)
        self.assertEqual(self.pixel(500e3, top_of[40] + 5), FIRST_TASK)

        self.zoom_to(500e3, 520e3)
        self.zoom_to(510e3, 511e3)
        self.assertRegex(
            self.tip(510.5e3, top_of[41] + 2), r"step rack.c:30 3\d\d µs, from 510\.\d+ ms Rank 41"
        )
        self.click(".finding button")
        self.assertRegex(self.text("output"), r"1\.6\d ms of 1\.1 s")

    def test_more_slices_than_a_page_may_have_are_merged(self):
        event = '{"ph":"X","cat":"task","name":"t","pid":1,"tid":100,"ts":%d,"dur":1}'
        events = ",".join(event % (2 * start) for start in range(2_100_000))
        self.open(json.dumps(Trace(1).whole()).encode()[:-2] + f",{events}]}}".encode())
        self.assertLess(self.file.stat().st_size, 12e6)
        self.assertIn("2,100,000 points", self.text("#tasks"))
        self.assertRegex(self.text("#timeline"), r"Slices under [\d.]+ µs are merged")
        self.assertRegex(self.tip(2e6, FIRST_ROW + 10), r"\d+ slices, such as t")
        # Half of the row is filled. A frame's work follows its pixels, and not the slices.
        self.assertEqual(self.pixel(2e6, FIRST_ROW + 15), FIRST_TASK)
        self.assertNotEqual(self.pixel(2e6, FIRST_ROW + 7), FIRST_TASK)
        self.assertLess(self.most_drawn(lambda: self.click("[type=checkbox]")), 20000)


if not CHROMIUM:
    print("skipped: there is no chromium")
    sys.exit(77)
unittest.main()
