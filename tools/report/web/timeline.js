// The timeline: its rows, its tooltips, and zooming and panning.

const [TALLEST, SHORTEST_VIEW] = [640, 20];

const tracksOfRank = data.ranks.map(() => []);
for (const track of data.timeline.tracks) tracksOfRank[track.rank].push(track);

// A track's spans are unpacked only when they are first drawn.
function once(make) {
    let value;
    return () => value ??= make();
}

const spansOf = track => track.unpacked ??= new Spans(track.spans);
const spanName = (spans, i) => describe(data.labels[spans.label[i]]);

const trackRow = track => track.row ??= {
    rank: track.rank,
    track,
    title: track.name,
    indent: 18,
    height: 17,
    lanes: 1,
    nameOf: spanName,
    layers: once(() => new Layers([{spans: spansOf(track), weight: 1}])),
};

// One row that sums up a rank: its processors, and behind them its incoming transfers.
function rankRow(rank) {
    const {onGpu, workers} = data.ranks[rank];
    const lanes = onGpu ? 1 : workers;
    const layersOf = (kinds, weight) =>
        tracksOfRank[rank]
            .filter(track => kinds.includes(track.kind))
            .map(track => ({spans: spansOf(track), weight, hides: WAIT}));
    return {
        rank,
        indent: 0,
        lanes,
        nameOf: spanName,
        layers: once(() => new Layers([
            ...layersOf(["from"], 1),
            ...layersOf(onGpu ? ["stream"] : ["program", "worker"], 1 / lanes)
        ])),
    };
}

function spanTip(spans, i) {
    const label = data.labels[spans.label[i]];
    const {launch = -1, bytes, point = -1, points, flags} = spans.more[i] ?? {};
    const start = inClock(data.start + spans.start[i], data.timeline.tick);
    const when = `${inTime(spans.end[i] - spans.start[i])}, from ${start}`;
    const several = spans.count[i] ? `${inDigits(spans.count[i])} slices, such as ` : "";
    const particulars = [
        launch >= 0 && `launch ${launch}`,
        point >= 0 && (points > 1 ? `${counted(points, "point")} from ${point}` : `point ${point}`),
        bytes && inBytes(bytes), flags & 1 && "unfinished",
        flags & 2 && "estimated, as part of a CUDA graph"
    ];
    return [
        several + describe(label), placeOf(label), when, particulars.filter(Boolean).join(", ")
    ];
}

class Timeline {
    constructor() {
        this.view = {from: 0, to: data.length};
        this.path = new Spans(data.timeline.path, true);
        this.pathRow = {
            title: "Critical path",
            indent: 0,
            height: PATH_ROW + 2,
            lanes: 1,
            nameOf: (_, i) => this.step(i).name,
            layers: once(() => new Layers([{spans: this.path, weight: 1}])),
        };
        this.rankRows = data.ranks.map((_, rank) => rankRow(rank));
        this.open = new Set(
            data.ranks.length === 1 || data.timeline.tracks.length <= 10 ? data.ranks.keys() : []);
        this.build();
        this.layOut();
        this.listen();
    }

    build() {
        const button = (text, title, onclick) =>
            html("button", {title, "aria-label": title, onclick}, text);
        const kinds = [
            ["transfer", TRANSFER], ["copy", COPY], ["launch", LAUNCH],
            ["ready, not started", DELAY], ["program", PROGRAM], ["wait", WAIT]
        ].map(([name, colour]) => ({name, colour}));
        const {grain} = data.timeline;
        this.canvas =
            html("canvas", {role: "img", "aria-label": "Timeline", tip: event => this.tip(event)});
        this.content = html("div", {}, this.canvas);
        this.box = html("div", {class: "rows", tabindex: 0}, this.content);
        this.range = html("output", {});
        this.showsPath =
            html("input", {type: "checkbox", checked: "", onchange: () => this.redraw()});
        this.node = html("section", {class: "card", id: "timeline"},
            html("div", {class: "tools"}, html("h2", {}, "Timeline"), this.range,
                html("label", {}, this.showsPath, " trace the critical path"),
                button("−", "Zoom out", () => this.zoom(2)),
                button("+", "Zoom in", () => this.zoom(0.5)),
                button("All", "Show the whole run", () => this.show(0, data.length))),
            this.box, legend([...taskParts, ...kinds]),
            footnote(
                "Drag to move. To zoom: Ctrl and the wheel, a double click, or a drag with Shift. " +
                "Click a rank's name for its threads, streams and links." +
                (grain ? ` Slices under ${inTime(grain)} are merged; Perfetto shows each.` : "")));
    }

    layOut() {
        const height = clamp(Math.floor((TALLEST - HEAD) / data.ranks.length), 8, 24);
        this.rows = [];
        let top = 0;
        for (const row of this.rankRows) {
            const open = this.open.has(row.rank);
            const titled = open || height >= 12 || this.open.has(row.rank - 1) ||
                row.rank % 2 === 0 && !this.open.has(row.rank + 1);
            row.height = open ? Math.max(height, 20) : height;
            row.title = titled && `${open ? "▾" : "▸"} rank ${row.rank}`;
            for (const each of [row, ...open ? tracksOfRank[row.rank].map(trackRow) : []]) {
                each.top = top;
                top += each.height;
                this.rows.push(each);
            }
            top += open ? 6 : 0;
        }
        this.height = Math.min(HEAD + top, TALLEST);
        this.content.style.height = `${HEAD + top}px`;
        this.box.style.height = `${this.height}px`;
        this.redraw();
    }

    // ---- Drawing ----

    step(i) {
        return describeStep(this.path.more[i].cause, data.labels[this.path.label[i]]);
    }

    // Returns the row of a step's track if that is shown, or else the row of its rank.
    rowOfStep(i) {
        const {rank} = this.path.more[i];
        const middle = (this.path.start[i] + this.path.end[i]) / 2;
        const holds = spans => spans.label[spans.near(middle, 0)] === this.path.label[i];
        const tracks = this.open.has(rank) ? tracksOfRank[rank] : [];
        const track = tracks.find(each => holds(spansOf(each)));
        if (track) return trackRow(track);
        // A delay has no span, so it stays in the row of the step before it.
        if (this.path.colour[i] === DELAY && i > 0 && this.path.colour[i - 1] !== DELAY)
            return this.rowOfStep(i - 1);
        return tracks.length ? trackRow(tracks[0]) : this.rankRows[rank];
    }

    redraw() {
        this.frame ??= requestAnimationFrame(() => {
            this.frame = null;
            this.draw();
        });
    }

    draw() {
        const {from, to} = this.view;
        const width = Math.max(this.box.clientWidth, 2 * GUTTER);
        const painter = new Painter(this.canvas, this.view, width, this.height);
        const yOf = row => HEAD + row.top - Math.round(this.box.scrollTop);
        for (const row of this.rows)
            if (yOf(row) + row.height > HEAD && yOf(row) < this.height) painter.row(row, yOf(row));
        if (this.showsPath.checked)
            painter.path(this.path, i => {
                const row = this.rowOfStep(i);
                return yOf(row) + row.height - (row.height > 10 ? 3 : 4.5);
            });
        painter.pen.clearRect(0, 0, width, HEAD - 3);
        painter.axis();
        painter.row(this.pathRow, AXIS);
        if (this.drag?.selects) painter.selection(this.drag.x, this.drag.now);
        this.range.value = to - from < data.length ?
            `${inTime(to - from)} of ${inTime(data.length)}` :
            inTime(data.length);
        Object.assign(this.canvas.dataset, {from, to});
    }

    // ---- Zooming and panning ----

    show(from, to) {
        const length = Math.min(Math.max(to - from, SHORTEST_VIEW), data.length);
        const start = clamp((from + to - length) / 2, 0, data.length - length);
        this.view = {from: start, to: start + length};
        this.redraw();
    }

    // Brings an interval into view, with a margin on each side.
    reveal(start, end) {
        this.show(start - 2 * (end - start), end + 2 * (end - start));
        const rank = this.path.more[this.path.after(start)]?.rank ?? 0;
        this.box.scrollTop = this.rankRows[rank].top - this.height / 3;
        this.node.scrollIntoView({block: "nearest"});
    }

    zoom(factor, about = (this.view.from + this.view.to) / 2) {
        const {from, to} = this.view;
        factor = Math.max(factor, SHORTEST_VIEW / (to - from));
        this.show(about - (about - from) * factor, about + (to - about) * factor);
    }

    move(pixels) {
        const time = pixels * this.timePerPixel();
        this.show(this.view.from + time, this.view.to + time);
    }

    timePerPixel() {
        return (this.view.to - this.view.from) / (this.canvas.clientWidth - GUTTER);
    }

    timeAt(x) {
        return this.view.from + Math.max(x - GUTTER, 0) * this.timePerPixel();
    }

    rowAt(y) {
        const top = y - HEAD + this.box.scrollTop;
        if (y < HEAD) return y >= AXIS ? this.pathRow : undefined;
        return this.rows.find(row => top >= row.top && top < row.top + row.height);
    }

    toggle(row) {
        if (row?.rank === undefined) return;
        if (!this.open.delete(row.rank)) this.open.add(row.rank);
        this.layOut();
    }

    listen() {
        const on = (type, listener) =>
            this.canvas.addEventListener(type, listener, {passive: false});
        on("wheel", event => {
            const scale = event.deltaMode ? 30 : 1;
            if (event.ctrlKey || event.metaKey)
                this.zoom(Math.exp(clamp(event.deltaY * scale / 100, -0.5, 0.5)),
                    this.timeAt(event.offsetX));
            else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
                this.move(event.deltaX * scale);
            else
                return;
            event.preventDefault();
        });
        on("pointerdown", ({button, offsetX: x, offsetY: y, shiftKey, pointerId}) => {
            if (!button && x < GUTTER) this.toggle(this.rowAt(y));
            if (button || x < GUTTER) return;
            this.drag = {x, now: x, selects: shiftKey};
            this.canvas.setPointerCapture(pointerId);
        });
        on("pointermove", ({offsetX: x}) => {
            this.canvas.style.cursor = this.drag ? "grabbing" : x < GUTTER ? "pointer" : "";
            if (!this.drag) return;
            this.move(this.drag.selects ? 0 : this.drag.now - x);
            this.drag.now = x;
        });
        on("lostpointercapture", () => {
            const {x, now, selects} = this.drag;
            this.drag = null;
            if (selects && Math.abs(now - x) > 2)
                this.show(this.timeAt(Math.min(x, now)), this.timeAt(Math.max(x, now)));
            this.redraw();
        });
        on("dblclick",
            event => event.offsetX >= GUTTER && this.zoom(0.25, this.timeAt(event.offsetX)));
        this.box.addEventListener("scroll", () => this.redraw());
        this.box.addEventListener("keydown", event => this.press(event));
        new ResizeObserver(() => this.redraw()).observe(this.box);
        matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    }

    press(event) {
        if (event.ctrlKey || event.metaKey || event.altKey) return;
        if (["w", "+", "="].includes(event.key))
            this.zoom(0.7);
        else if (["s", "-"].includes(event.key))
            this.zoom(1 / 0.7);
        else if (["a", "ArrowLeft"].includes(event.key))
            this.move(-100);
        else if (["d", "ArrowRight"].includes(event.key))
            this.move(100);
        else if (event.key === "0")
            this.show(0, data.length);
        else
            return;
        event.preventDefault();
    }

    tip({offsetX: x, offsetY: y}) {
        const row = this.rowAt(y);
        if (!row || this.drag) return undefined;
        if (x < GUTTER)
            return row === this.pathRow ?
                undefined :
                [rankName(row.rank), row.track?.name ?? data.ranks[row.rank].gpu];
        const time = this.timeAt(x);
        if (row === this.pathRow) {
            const i = Math.min(this.path.after(time), this.path.length - 1);
            const {name, place} = this.step(i);
            return [
                name, place,
                `${inTime(this.path.end[i] - this.path.start[i])} on rank ${this.path.more[i].rank}`
            ];
        }
        for (const slack of [0, 3 * this.timePerPixel()])
            for (const {spans, hides} of [...row.layers().layers].reverse()) {
                const i = spans.near(time, slack);
                if (i >= 0 && spans.colour[i] !== hides)
                    return [...spanTip(spans, i), rankName(row.rank)];
            }
        return undefined;
    }
}
