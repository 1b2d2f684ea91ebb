// What every chart uses: the data, figures as text, colours, and elements.
// Users' names only ever become text nodes, so they are never read as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const processorName = data.onGpu ? "GPU" : "worker";

// ---- Figures ----

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const greatest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

function inUnits(value, units) {
    let unit = 0;
    for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
    return `${Number(value.toPrecision(3))} ${units[unit]}`;
}

const inTime = nanoseconds => inUnits(nanoseconds, ["ns", "µs", "ms", "s"]);
const inBytes = bytes => inUnits(bytes, ["B", "kB", "MB", "GB", "TB", "PB"]);
const inFlops = rate => inUnits(rate, ["", "k", "M", "G", "T", "P"].map(size => size + "FLOP/s"));
const inDigits = count => Math.round(count).toLocaleString("en-US");
const counted = (count, noun) => `${inDigits(count)} ${noun}${count === 1 ? "" : "s"}`;

function inPercent(share) {
    if (share > 0 && share < 0.0005) return "<0.1%";
    return `${(100 * share).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
}

// Returns 1, 2 or 5 times a power of ten that is at least `least`.
function roundStep(least) {
    const power = 10 ** Math.floor(Math.log10(least));
    return power * [1, 2, 5, 10].find(factor => factor * power >= least);
}

// A time on the trace's clock, with enough digits to tell it from one that is `step` away.
function inClock(time, step) {
    const scale = Math.abs(time) >= 1e9 || step >= 1e8 ? 3 :
        Math.abs(time) >= 1e6 || step >= 1e5           ? 2 :
                                                         1;
    const digits = Math.max(0, 3 * scale - Math.floor(Math.log10(step) + 1e-9));
    return `${(time / 1000 ** scale).toFixed(digits)} ${["µs", "ms", "s"][scale - 1]}`;
}

// ---- Colours ----

// The colours, in stacking order. The first are for the tasks that take most time.
const PALETTE = [
    "#3d7fd0", "#2fa67e", "#8d6bd6", "#3cb4cf", "#94b33c", "#d977b5", "#4753a8", "#a98058",
    "#86a0b8", "#e8c545", "#e0605a", "#f29a3f", "#f0b8b0", "#69707d", "#c3c8d2"
];
const [OTHER_TASKS, COPY, LAUNCH, TRANSFER, DELAY, PROGRAM, WAIT] = [8, 9, 10, 11, 12, 13, 14];

// As in enum cause of profile/analysis.h.
const CAUSES = [
    {name: "Tasks", colour: 0},
    {name: "Transfers", colour: TRANSFER},
    {name: "Copies", colour: COPY},
    {name: "Launching", colour: LAUNCH},
    {name: "Ready, not yet started", colour: DELAY},
    {name: "The program's own code", colour: PROGRAM},
    {name: "Other waits", colour: WAIT},
];
const BY_TASK = 0;

const labels = data.labels.filter(Boolean);
const tasks = labels.filter(label => label.category === "task").sort((x, y) => y.time - x.time);
for (const label of labels)
    label.colour = {launch: LAUNCH, wait: WAIT, copy: COPY}[label.category] ?? TRANSFER;
tasks.forEach((task, place) => task.colour = Math.min(place, OTHER_TASKS));

// For legends, where one task's launches are told apart by their lines.
const taskParts = tasks.slice(0, OTHER_TASKS + 1).map(({name, site, colour}, _, shown) => {
    if (colour === OTHER_TASKS) return {name: "other tasks", colour};
    const isShared = shown.filter(task => task.name === name).length > 1;
    return {name: isShared ? `${name} ${site}` : name, colour};
});

function describe(label) {
    if (label.category === "task") return label.name;
    if (label.category === "wait") return label.name === "window" ? "wait for the window" : "wait";
    if (label.category !== "launch" && label.name === "tsr_control")
        return "the runtime's own message";
    if (label.category === "launch") return `launch of ${label.name}`;
    return `${label.detail || (label.category === "copy" ? "copy" : "transfer")} of ${label.name}`;
}

const placeOf =
    label => [label.site, label.category === "task" && label.detail].filter(Boolean).join(", ");

// Describes a step of the critical path, or an account of such steps.
function describeStep(cause, label) {
    const colour = CAUSES[cause].colour;
    if (colour === PROGRAM)
        return {
            colour,
            name: "the program's own code",
            place: label?.site && `before ${label.site}`
        };
    if (!label) return {colour, name: CAUSES[cause].name.toLowerCase()};
    const prefix = colour !== DELAY ? "" :
        label.colour === TRANSFER   ? "delay at " :
                                      "delay before ";
    return {
        colour: cause === BY_TASK ? label.colour : colour,
        name: prefix + describe(label),
        place: placeOf(label)
    };
}

// ---- Elements ----

function fill(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes))
        if (name === "tip")
            node.tip = value;
        else if (name.startsWith("on"))
            node.addEventListener(name.slice(2), value);
        else
            node.setAttribute(name, value);
    for (const child of children.flat(2))
        if (child || child === 0) node.append(child);
    return node;
}

const html = (tag, attributes, ...children) =>
    fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const paintOf = colour => PALETTE[colour] ?? colour;
const swatch = colour => html("span", {class: "swatch", style: `background:${paintOf(colour)}`});
const footnote = text => html("p", {class: "footnote"}, text);
const shortened =
    (text, most) => [...text].length > most ? [...text].slice(0, most - 1).join("") + "…" : text;

const card = (id, title, lead, ...content) => html("section", {class: "card", id},
    html("h2", {}, title), html("p", {class: "lead"}, lead), ...content);

const legend = parts => html("div", {class: "legend"},
    parts.map(
        part => html("span", {}, swatch(part.colour), html("bdi", {}, shortened(part.name, 40)))));

const named = ({colour, name, place}) => [swatch(colour), html("bdi", {}, name), place && " ",
    place && html("bdi", {class: "aside"}, place)];

const meter = (share, colour) => html("div", {class: "meter"},
    html("div", {style: `width:${100 * share}%;background:${paintOf(colour)}`}));

// One bar, of parts that have a name, a colour and a value.
function stack(parts) {
    const total = sum(parts, part => part.value);
    return html("div", {class: "stack"}, parts.map(part => html("div", {
        style: `width:${100 * part.value / total}%;background:${paintOf(part.colour)}`,
        tip: () => [part.name, inPercent(part.value / total)],
    })));
}

const MOST_ROWS = 200;

function table(titles, items, cellsOf) {
    const row = (tag, cells) => html("tr", {}, cells.map(cell => html(tag, {}, cell)));
    return [
        html("div", {class: "scroll"},
            html("table", {}, row("th", titles),
                items.slice(0, MOST_ROWS).map(item => row("td", cellsOf(item))))),
        items.length > MOST_ROWS &&
            footnote(`These are the first ${MOST_ROWS} of ${inDigits(items.length)}.`),
    ];
}

// ---- The tooltip, whose lines come from an element's `tip` function ----

const tip = document.body.appendChild(html("div", {id: "tip", hidden: ""}));

function showTip(event) {
    const lines = event.target.tip?.(event)?.filter(Boolean);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines.map(line => html("div", {}, line)));
    tip.style.left = tip.style.top = 0;
    const {width, height} = tip.getBoundingClientRect();
    const beside = (at, size, room) =>
        Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size);
    tip.style.left = `${beside(event.clientX, width, document.documentElement.clientWidth)}px`;
    tip.style.top = `${beside(event.clientY, height, innerHeight)}px`;
}

addEventListener("pointermove", showTip);
addEventListener("scroll", () => tip.hidden = true, true);

// ---- Plots ----

const PLOT = {
    width: 560,
    left: 62,
    right: 12,
    top: 10
};

function plot(title, height, below = 24) {
    const node =
        svg("svg", {viewBox: `0 0 ${PLOT.width} ${height}`, role: "img", "aria-label": title});
    const [left, right, top, bottom] =
        [PLOT.left, PLOT.width - PLOT.right, PLOT.top, height - below];
    return {
        node,
        left,
        right,
        top,
        bottom,
        add: (...shape) => node.appendChild(svg(...shape)),
        text(x, y, anchor, words) {
            return this.add("text", {x, y, "text-anchor": anchor}, words);
        },
        level(y, text) {
            this.add("line", {class: "grid", x1: left, x2: right, y1: y, y2: y});
            this.text(left - 6, y + 4, "end", text);
        },
        under(x, text) {
            this.text(x, bottom + 15, x > right - 15 ? "end" : "middle", text);
        },
        // Draws an axis from 0 to at least `most`, and returns the function that places a value.
        scale(most, format) {
            const step = roundStep((most || 1) / 5);
            const steps = Math.max(1, Math.ceil(most / step - 1e-9));
            const y = value => bottom - (bottom - top) * value / (steps * step);
            for (let i = 0; i <= steps; i++) this.level(y(i * step), i ? format(i * step) : "0");
            return y;
        },
    };
}

const rankName = rank =>
    `Rank ${rank}${data.ranks[rank].host ? ` on ${data.ranks[rank].host}` : ""}`;

// A column of parts for each rank. `mark` is a value to draw a line at.
function columnsByRank(title, height, partsOf, format, mark) {
    const chart = plot(title, height);
    const columns = data.ranks.map((_, rank) => partsOf(rank).filter(part => part.value > 0));
    const y = chart.scale(greatest(columns, parts => sum(parts, part => part.value)), format);
    const pitch = (chart.right - chart.left) / columns.length;
    const width = pitch < 3 ? pitch : Math.min(pitch * 0.8, 64);
    const every = Math.max(1, roundStep(columns.length / 16));
    columns.forEach((parts, rank) => {
        const middle = chart.left + (rank + 0.5) * pitch;
        const lines =
            () => [rankName(rank), ...parts.map(part => `${part.name}: ${format(part.value)}`)];
        let below = 0;
        for (const {value, colour} of parts) {
            const tall = y(0) - y(value);
            chart.add("rect", {
                x: middle - width / 2,
                y: y(below += value),
                width,
                height: tall,
                fill: paintOf(colour),
                tip: lines
            });
        }
        if (rank % every === 0) chart.under(middle, String(rank));
    });
    chart.text(chart.left - 12, chart.bottom + 15, "end", "rank");
    if (mark)
        chart.add("line",
            {class: "mark guess", x1: chart.left, x2: chart.right, y1: y(mark), y2: y(mark)});
    return chart.node;
}
