// Charts of data movement: traffic between ranks, overlap with computation, and memory in use.

// From pale yellow through orange to dark red.
function heatOf(share) {
    const stops = [[253, 232, 190], [242, 154, 63], [166, 45, 38]];
    const [low, high] = share < 0.5 ? stops : stops.slice(1);
    const part = share < 0.5 ? 2 * share : 2 * share - 1;
    return `rgb(${low.map((value, i) => Math.round(value + part * (high[i] - value)))})`;
}

function trafficCard() {
    const title = "Traffic";
    const {group, flows} = data.traffic;
    if (!flows.length) return card("traffic", title, "No rank sent data to another.");
    const side = Math.ceil(data.ranks.length / group);
    const [left, top, size] = side > 8 ? [130, 34, 288] : [160, 34, 224];
    const pitch = size / side;
    const most = greatest(flows, flow => flow[2]) || 1;
    const chart = plot(title, top + size + 4);
    const ranks = place => group === 1 ?
        `rank ${place}` :
        `ranks ${place * group} to ${Math.min((place + 1) * group, data.ranks.length) - 1}`;

    chart.add("rect", {class: "well", x: left, y: top, width: size, height: size});
    for (const [from, to, bytes, messages] of flows) {
        const width = pitch > 8 ? pitch - 1 : pitch;
        chart.add("rect", {
            x: left + to * pitch,
            y: top + from * pitch,
            width,
            height: width,
            fill: heatOf(bytes / most),
            tip: () => [`From ${ranks(from)} to ${ranks(to)}`,
                `${inBytes(bytes)} in ${counted(messages, "message")}`],
        });
    }
    for (let place = 0; place < side; place += Math.max(1, roundStep(side / 10))) {
        const middle = (place + 0.5) * pitch;
        chart.text(left + middle, top - 5, "middle", String(place * group));
        chart.text(left - 6, top + middle + 4, "end", String(place * group));
    }
    chart.text(left + size / 2, 11, "middle", "to rank");
    chart.text(left - 34, top + size / 2 + 4, "end", "from rank");
    const x = left + size + 24;
    for (let i = 0; i < 24; i++)
        chart.add("rect", {x, y: top + 5 * i, width: 12, height: 5.5, fill: heatOf(1 - i / 23)});
    chart.text(x + 18, top + 9, "start", inBytes(most));
    chart.text(x + 18, top + 120, "start", "0");
    const [bytes, messages] = [2, 3].map(column => sum(flows, flow => flow[column]));
    return card("traffic", title, `${inBytes(bytes)} in ${counted(messages, "message")}.`,
        chart.node,
        labels.some(label => label.category === "nccl") &&
            footnote("NCCL's collectives are counted as rings."));
}

function hidingCard() {
    const title = "Hidden transfers";
    const moving = sum(data.ranks, rank => rank.moving);
    if (!moving) return card("hiding", title, "No data moved between ranks, or to or from a GPU.");
    const hidden = sum(data.ranks, rank => rank.hidden);
    const parts =
        ({moving: all, hidden: part}) => [{name: "Hidden behind tasks", colour: 1, value: part},
            {name: "Not hidden", colour: TRANSFER, value: all - part}];
    return card("hiding", title,
        `${inPercent(hidden / moving)} of ${inTime(moving)} of transfer was hidden.`,
        stack(parts({moving, hidden})),
        columnsByRank(title, 170, rank => parts(data.ranks[rank]), inTime), legend(parts({})),
        footnote("A transfer lasts from when both ends are ready until the data has arrived. " +
            "It is hidden while the rank that gets it runs a task. " +
            "Uploads and downloads count too."));
}

// Draws one line for each rank and kind of memory, with the peak use in each bin.
function memoryCard() {
    const title = "Memory";
    const kinds = [
        {name: "host", colour: 0, ranks: data.memory.host},
        {name: "GPU", colour: 1, ranks: data.memory.gpu}
    ].filter(kind => kind.ranks.some(points => points.length));
    if (!kinds.length) return card("memory", title, "No region took memory.");
    for (const kind of kinds) {
        kind.peaks = kind.ranks.map(points => greatest(points, point => point[1]));
        kind.peak = greatest(kind.peaks, peak => peak);
        kind.peakRank = kind.peaks.indexOf(kind.peak);
    }
    const chart = plot(title, 210);
    const y = chart.scale(greatest(kinds, kind => kind.peak), inBytes);
    const x = share => chart.left + share * (chart.right - chart.left);
    const step = roundStep(data.length / 6);
    for (let tick = Math.ceil(data.start / step); tick * step - data.start <= data.length; tick++)
        chart.under(x((tick * step - data.start) / data.length), inClock(tick * step, step));
    for (const {name, colour, ranks, peaks, peakRank} of kinds)
        ranks.forEach((points, rank) => {
            const steps =
                points.map(([bin, bytes]) =>
                               `H${x(bin / data.memory.bins).toFixed(1)}V${y(bytes).toFixed(1)}`);
            const d = `M${chart.left} ${y(0)}${steps.join("")}H${chart.right}`;
            const isPeak = rank === peakRank;
            if (isPeak)
                chart.add("path", {
                    d: `${d}V${y(0)}Z`,
                    fill: PALETTE[colour],
                    opacity: 0.12,
                    "pointer-events": "none"
                });
            if (points.length)
                chart.add("path", {
                    d,
                    fill: "none",
                    stroke: PALETTE[colour],
                    "stroke-width": isPeak ? 2 : 1.2,
                    opacity: isPeak ? 1 : 0.4,
                    tip:
                        () => [rankName(rank), `At most ${inBytes(peaks[rank])} of ${name} memory`],
                });
        });
    const peakOf = kind => `${inBytes(kind.peak)} of ${kind.name} memory, on rank ${kind.peakRank}`;
    return card("memory", title, `Regions took at most ${kinds.map(peakOf).join(", and ")}.`,
        chart.node, legend(kinds), footnote("Each line is a rank."));
}
