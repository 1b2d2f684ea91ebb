// The roofline: the speed of each task that states its FLOPs, against its FLOPs for each byte.

// If the peak rates are not known, the best rates that any task reached are used instead.
function roofFor(dots, onGpu) {
    const own = dots.filter(dot => dot.onGpu === onGpu);
    if (!own.length) return [];
    const {flops, bytes, card: name} = onGpu ? data.gpuRoof : data.workerRoof;
    const whose = onGpu ? "GPU" : "worker";
    if (!flops)
        return [{
            onGpu,
            whose,
            guessed: true,
            flops: greatest(own, dot => dot.rate),
            bytes: greatest(own, dot => dot.rate / dot.intensity),
            source: "only the best that these tasks reached" +
                (onGpu === Boolean(data.onGpu) ? ". Give the real ones with --roof" : ""),
        }];
    const sheet = `from the data sheet of the ${name}, for dense 16-bit products. ` +
        "Other arithmetic has a lower roof";
    return [{onGpu, whose, flops, bytes, source: name ? sheet : "as given by --roof"}];
}

function rooflinePlot(dots, roofs) {
    const chart = plot("Roofline", 250, 38);
    const decades = (values, margin) => {
        const logs = values.map(Math.log10);
        return [Math.floor(Math.min(...logs) - margin), Math.ceil(Math.max(...logs) + 0.15)];
    };
    const [x0, x1] = decades(
        [...dots.map(dot => dot.intensity), ...roofs.map(roof => roof.flops / roof.bytes)], 0.5);
    const [y0, y1] = decades([...dots.map(dot => dot.rate), ...roofs.map(roof => roof.flops)], 0.5);
    const x = intensity =>
        chart.left + (chart.right - chart.left) * (Math.log10(intensity) - x0) / (x1 - x0);
    const y = rate =>
        chart.bottom - (chart.bottom - chart.top) * (Math.log10(rate) - y0) / (y1 - y0);
    for (let power = y0; power <= y1; power += Math.ceil((y1 - y0) / 8))
        chart.level(y(10 ** power), inFlops(10 ** power).replace("FLOP/s", ""));
    for (let power = x0; power <= x1; power += Math.ceil((x1 - x0) / 8)) {
        const at = x(10 ** power);
        chart.add("line", {class: "grid", x1: at, x2: at, y1: chart.top, y2: chart.bottom});
        chart.under(at, String(Number(`1e${power}`)));
    }
    const middle = (chart.left + chart.right) / 2;
    chart.text(middle, chart.bottom + 31, "middle", "FLOPs for each byte of its pieces");
    chart.text(-(chart.top + chart.bottom) / 2, 12, "middle", "FLOP/s")
        .setAttribute("transform", "rotate(-90)");

    for (const {flops, bytes, guessed} of roofs) {
        const first = Math.max(10 ** x0, 10 ** y0 / bytes);
        const points = [[first, first * bytes], [flops / bytes, flops], [10 ** x1, flops]].map(
            ([i, rate]) => `${x(i)},${y(rate)}`);
        chart.add("polyline", {class: guessed ? "mark guess" : "mark", points: points.join(" ")});
    }
    for (const {task, intensity, rate} of [...dots].reverse())
        chart.add("circle", {
            cx: x(intensity),
            cy: y(rate),
            r: 4 + 4 * Math.sqrt(task.time / dots[0].task.time),
            fill: PALETTE[task.colour],
            opacity: 0.9,
            tip: () => [task.name, placeOf(task),
                `${inFlops(rate)} at ${Number(intensity.toPrecision(3))} FLOPs a byte`],
        });
    return chart.node;
}

function rooflineCard() {
    const dots =
        tasks.filter(task => task.flops && task.timedBytes).slice(0, MOST_ROWS).map(task => ({
            task,
            onGpu: task.detail === "GPU",
            intensity: task.flops / task.timedBytes,
            rate: task.flops / task.timed * 1e9,
        }));
    if (!dots.length)
        return card("roofline", "Roofline",
            "No task with data stated its FLOPs. Give .flops to a launch to see it here.");
    const roofs = [...roofFor(dots, true), ...roofFor(dots, false)];
    const ofRoof = dot => {
        const {flops, bytes, guessed} = roofs.find(roof => roof.onGpu === dot.onGpu);
        const limit = Math.min(flops, bytes * dot.intensity);
        return guessed ?
            "" :
            `${inPercent(dot.rate / limit)} of ${limit < flops ? "memory's" : "arithmetic's"} roof`;
    };
    const processors = roofs.map(roof => roof.whose).join(" or ");
    return card("roofline", "Roofline",
        `The speed of one ${processors}, for each task that states its FLOPs.`,
        rooflinePlot(dots, roofs),
        table(["", "FLOPs a byte", "Speed", ""], dots,
            dot => [named({...dot.task, place: placeOf(dot.task)}),
                String(Number(dot.intensity.toPrecision(3))), inFlops(dot.rate), ofRoof(dot)]),
        roofs.map(
            ({whose, flops, bytes, source}) => footnote(
                `A ${whose}'s roofs, ${inFlops(flops)} and ${inBytes(bytes)}/s, are ${source}.`)));
}
