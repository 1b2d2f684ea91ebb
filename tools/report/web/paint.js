// Draws one frame of the timeline. A row that has room for its spans shows each one. Any other row
// shows, in each column of pixels, the share of time that each colour has.

const [GUTTER, AXIS, PATH_ROW] = [124, 20, 18];
const HEAD = AXIS + PATH_ROW + 8;
const RGB = PALETTE.map(hex => [1, 3, 5].map(at => parseInt(hex.slice(at, at + 2), 16)));

function setPixel(bytes, at, red, green, blue, used) {
    bytes[at] = red / used;
    bytes[at + 1] = green / used;
    bytes[at + 2] = blue / used;
    bytes[at + 3] = 255 * used;
}

// Stacks a column's colours from the bottom, and blends those that share a pixel. Whatever does not
// fit is dropped, so a transfer shows only where computation does not hide it.
function stackColumn(bytes, width, height, x, shares) {
    let y = height - 1, used = 0, red = 0, green = 0, blue = 0;
    for (let colour = 0; colour < PALETTE.length; colour++)
        for (let rest = shares[x * PALETTE.length + colour] * height; rest > 0 && y >= 0;) {
            const part = Math.min(rest, 1 - used);
            red += part * RGB[colour][0];
            green += part * RGB[colour][1];
            blue += part * RGB[colour][2];
            rest -= part;
            used += part;
            if (used < 0.9999) continue;
            setPixel(bytes, 4 * (y-- * width + x), red, green, blue, used);
            used = red = green = blue = 0;
        }
    if (used > 0) setPixel(bytes, 4 * (y * width + x), red, green, blue, used);
}

class Painter {
    // `view` has the times `from` and `to`; sizes are in CSS pixels.
    constructor(canvas, view, width, height) {
        Object.assign(this, {view, width, height, ratio: devicePixelRatio});
        canvas.width = Math.round(width * this.ratio);
        canvas.height = Math.round(height * this.ratio);
        canvas.style.width = `${width}px`;
        canvas.style.height = `${height}px`;
        this.pen = canvas.getContext("2d");
        this.pen.scale(this.ratio, this.ratio);
        this.pen.textBaseline = "middle";
        this.style = getComputedStyle(canvas);
        this.pen.font = `11px ${this.style.fontFamily}`;
    }

    theme(name) {
        return this.style.getPropertyValue(`--${name}`);
    }

    x(time) {
        const x = (time - this.view.from) / (this.view.to - this.view.from) * (this.width - GUTTER);
        return GUTTER + clamp(x, 0, this.width - GUTTER);
    }

    box(x, y, width, height, paint) {
        this.pen.fillStyle = paint;
        this.pen.fillRect(x, y, width, height);
    }

    // Draws as much of the text as fits.
    text(text, x, y, room, paint) {
        const width = this.pen.measureText(text).width;
        const fitting = Math.floor([...text].length * room / width);
        if (width > room && fitting < 9) return;
        this.pen.fillStyle = paint;
        this.pen.fillText(width > room ? shortened(text, fitting - 1) : text, x, y, room);
    }

    axis() {
        const {from, to} = this.view;
        const step = Math.max(1, roundStep((to - from) * 105 / (this.width - GUTTER)));
        for (let tick = Math.ceil((from + data.start) / step); tick * step - data.start < to;
             tick++) {
            const x = Math.round(this.x(tick * step - data.start));
            this.box(x, 4, 1, AXIS - 4, this.theme("rule"));
            const text = inClock(tick * step, step);
            if (x + 4 + this.pen.measureText(text).width < this.width)
                this.text(text, x + 4, AXIS / 2, 200, this.theme("faint"));
        }
    }

    blocks(layers, y, height, nameOf) {
        for (const {spans, hides} of layers.layers)
            for (let [i, end] = spans.within(this.view.from, this.view.to); i < end; i++) {
                const colour = spans.colour[i];
                if (colour === hides || spans.start[i] >= this.view.to) continue;
                const left = this.x(spans.start[i]);
                const width = this.x(spans.end[i]) - left;
                const shown = colour === WAIT ? 0.4 : 1;
                const filled = height * spans.filled[i] * shown;
                const top = y + (height * (1 + shown) / 2 - filled);
                this.box(left, top, width > 4 ? width - 0.7 : Math.max(width, 0.4), filled,
                    PALETTE[colour]);
                if (width < 28 || filled < 13) continue;
                const ink = [COPY, TRANSFER, DELAY].includes(colour) ? "#1c2330" : "#fff";
                this.text(nameOf(spans, i), left + 4, y + height / 2 + 0.5, width - 8, ink);
            }
    }

    shares(layers, y, rowHeight) {
        const left = Math.round(GUTTER * this.ratio);
        const [width, height] =
            [this.pen.canvas.width - left, Math.max(1, Math.round(rowHeight * this.ratio))];
        const {shares} = layers.cover(this.view.from, this.view.to, width);
        const image = this.pen.createImageData(width, height);
        const bytes = image.data;
        for (let x = 0; x < width; x++) stackColumn(bytes, width, height, x, shares);
        this.pen.putImageData(image, left, Math.round(y * this.ratio));
    }

    row(row, y) {
        const height = row.height - (row.height > 10 ? 2 : 1);
        const layers = row.layers();
        const roomy = layers.countWithin(this.view.from, this.view.to) < (this.width - GUTTER) / 3;
        if (row.lanes === 1 && roomy)
            this.blocks(layers, y, height, row.nameOf);
        else
            this.shares(layers, y, height);
        this.pen.globalCompositeOperation = "destination-over";
        this.box(GUTTER, y, this.width - GUTTER, height, this.theme("well"));
        this.pen.globalCompositeOperation = "source-over";
        if (row.title)
            this.text(row.title, row.indent, y + height / 2 + 0.5, GUTTER - row.indent - 6,
                this.theme(row.indent ? "faint" : "text"));
    }

    // Draws the critical path as a line through its rows, if its steps are wide enough to tell
    // apart.
    path(path, yOf) {
        const [first, end] = path.within(this.view.from, this.view.to);
        if (end - first > (this.width - GUTTER) / 3) return;
        this.pen.beginPath();
        for (let i = first; i < end && path.start[i] < this.view.to; i++) {
            const y = yOf(i);
            if (path.colour[i] !== TRANSFER) this.pen.lineTo(this.x(path.start[i]), y);
            this.pen.lineTo(this.x(path.end[i]), y);
        }
        this.pen.lineJoin = "round";
        this.pen.strokeStyle = this.theme("text");
        this.pen.lineWidth = 1.25;
        this.pen.stroke();
    }

    selection(from, to) {
        this.box(Math.min(from, to), 0, Math.abs(to - from), this.height, "#3d7fd044");
    }
}
