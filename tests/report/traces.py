"""Profiles made by hand, whose every figure is known, and a way to run tsr-report on them."""

import json
import re
import subprocess

KINDS = {"program": 0, "worker": 100, "effects": 200, "stream": 300, "to": 400, "from": 500}


class Trace:
    """Times are in µs. Work returns its node, for `after`."""

    def __init__(self, ranks, workers=1, program="made", **about):
        self.other = {"tessera": 1, "ranks": ranks, "program": program}
        self.events: list[list[dict]] = [[] for _ in range(ranks)]
        self.about = [{"workers": workers, "end": "whole", **about} for _ in range(ranks)]
        self.tracks = set()
        self.serial = 0
        for rank in range(ranks):
            for worker in range(workers):
                self.track(rank, "worker", worker)

    def track(self, rank, kind, number=0):
        place = {"pid": rank + 1, "tid": 1000 * rank + KINDS[kind] + number}
        if place["tid"] not in self.tracks:
            self.tracks.add(place["tid"])
            args = {"name": f"{kind} {number}", "kind": kind}
            self.events[rank].append({"ph": "M", "name": "thread_name", **place, "args": args})
        return place

    def slice(self, rank, track, cat, name, start, end, **args):
        event = {"ph": "X", "cat": cat, "name": name, "ts": start, "dur": end - start}
        self.events[rank].append({**event, **self.track(rank, *track), "args": args})

    def launch(self, name, at, start=None, end=None):
        """On every rank. By default, all are made at the very start."""
        self.serial += 1
        start = self.serial / 1000 if start is None else start
        end = start + 0.001 if end is None else end
        for rank in range(len(self.events)):
            self.slice(rank, ["program"], "launch", name, start, end, launch=self.serial, at=at)
        self.last = name, self.serial

    def work(self, rank, track, cat, name, start, end, **args):
        self.serial += 1
        args = {"launch": self.last[1], "node": self.serial, **args}
        self.slice(rank, track, cat, name, start, end, **args)
        return self.serial

    def task(self, rank, start, end, on=("worker", 0), **args):
        """Of the last launch."""
        args = {"points": 1, "point": rank, "bytes": 1000, **args}
        return self.work(rank, on, "task", self.last[0], start, end, **args)

    def message(self, source, target, sent, arrived, size, after=(), posted=1, name="u", **args):
        args.update(message=self.serial, bytes=size)
        send = {"peer": target, "posted": sent, "after": list(after), **args}
        self.work(source, ("to", target), "send", name, sent, arrived, **send)
        receive = {"peer": source, "posted": posted, **args}
        return self.work(target, ("from", source), "receive", name, sent, arrived, **receive)

    def wait(self, start, end, at="main.c:99"):
        for rank in range(len(self.events)):
            self.slice(rank, ["program"], "wait", "wait", start, end, at=at)

    def memory(self, rank, time, **sizes):
        event = {"ph": "C", "name": "memory", "pid": rank + 1, "ts": time, "args": sizes}
        self.events[rank].append(event)

    def whole(self):
        events = []
        for rank, about in enumerate(self.about):
            if about:
                events.append({"ph": "M", "name": "process_name", "pid": rank + 1, "args": about})
                events += self.events[rank]
        return {"otherData": self.other, "traceEvents": events}

    def text(self):
        lines = [json.dumps(event, ensure_ascii=False) for event in self.whole()["traceEvents"]]
        head = f'{{"otherData":{json.dumps(self.other)},"traceEvents":[\n'
        return (head + ",\n".join(lines) + "\n]}\n").encode(errors="surrogateescape")


def relay(names=("make", "use", "other"), site="main.c", **about):
    """Rank 0 makes what rank 1 uses. Rank 1 has other work for half of the transfer."""
    trace = Trace(2, **about)
    trace.launch(names[0], f"{site}:10", 0, 10)
    made = trace.task(0, 10, 410, flops=8e5, bytes=4000)
    trace.launch(names[2], f"{site}:20", 10, 20)
    trace.task(1, 300, 500)
    trace.launch(names[1], f"{site}:30", 20, 30)
    arrived = trace.message(0, 1, 420, 580, 5000, after=[made], posted=30, name=names[0])
    trace.task(1, 600, 1000, after=[arrived])
    trace.wait(30, 1000)
    for rank, time, size in (0, 5, 4000), (1, 500, 9000), (1, 750, 2000):
        trace.memory(rank, time, host=size)
    return trace


class Report:
    def __init__(self, program, text, *options):
        run = subprocess.run([program, "-", *options], input=text, capture_output=True, timeout=60)
        self.status = run.returncode
        self.page = run.stdout.decode()
        self.said = run.stderr.decode()
        self.titles = re.findall(r"^([^.\n]+)\. .*\nTry: ", self.said, re.MULTILINE)
        found = re.search(r'id="data">(.*?)</script>', self.page, re.DOTALL)
        self.data = json.loads(found[1]) if found else {}
