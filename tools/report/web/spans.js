// The timeline's data: the spans that profile/timeline.c packs, and the share of each interval that
// each colour covers. Levels of detail keep the cost of a frame from growing with the run.

const DIGITS = new Uint8Array(128);
[..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"].forEach(
    (digit, value) => DIGITS[digit.charCodeAt(0)] = value);

// Disjoint spans in order of time. A span with a `count` is a block of that many merged spans, and
// `filled` says how much of the block they cover.
class Spans {
    constructor(text, ofPath) {
        let at = 0;
        const next = () => {
            for (let number = 0, weight = 1;; weight *= 32) {
                const digit = DIGITS[text.charCodeAt(at++)];
                number += (digit & 31) * weight;
                if (!(digit & 32)) return number;
            }
        };
        const room = Math.ceil(text.length / 3);
        const {tick, detailed} = data.timeline;
        [this.start, this.end] = [new Float64Array(room), new Float64Array(room)];
        [this.label, this.count] = [new Int32Array(room), new Uint32Array(room)];
        [this.colour, this.filled] = [new Uint8Array(room), new Float32Array(room)];
        this.more = [];
        this.length = 0;
        for (let i = 0, reached = 0; at < text.length; this.length = ++i) {
            this.start[i] = (reached += next()) * tick;
            this.end[i] = (reached += next()) * tick;
            const code = next();
            const label = data.labels[this.label[i] = (code >> 1) - 1];
            this.count[i] = code & 1 ? next() : 0;
            this.filled[i] = code & 1 ? next() / 31 : 1;
            if (ofPath) {
                const both = next();
                const cause = both % CAUSES.length;
                this.more.push({cause, rank: (both - cause) / CAUSES.length});
                this.colour[i] = cause === BY_TASK ? label.colour : CAUSES[cause].colour;
                continue;
            }
            this.colour[i] = label.colour;
            if (detailed)
                this.more.push({
                    launch: next() - 1,
                    bytes: next(),
                    point: next() - 1,
                    points: next(),
                    flags: next()
                });
        }
    }

    // Returns the first span that ends after the time.
    after(time) {
        let low = 0;
        for (let high = this.length; low < high;) {
            const middle = (low + high) >> 1;
            if (this.end[middle] <= time)
                low = middle + 1;
            else
                high = middle;
        }
        return low;
    }

    // Returns the range of the spans that may be visible between two times.
    within(from, to) {
        return [this.after(from), Math.min(this.after(to) + 1, this.length)];
    }

    // Returns the span at the time, or else the nearest within `slack`, or else -1.
    near(time, slack) {
        const next = this.after(time);
        const ahead = next < this.length ? this.start[next] - time : Infinity;
        const behind = next > 0 ? time - this.end[next - 1] : Infinity;
        return Math.min(ahead, behind) > slack ? -1 : ahead <= behind ? next : next - 1;
    }
}

// Equal bins between two times, each with a share for each colour.
class Cover {
    constructor(from, to, bins) {
        Object.assign(this, {from, bins, scale: bins / (to - from)});
        this.shares = new Float32Array(bins * PALETTE.length);
    }

    add(start, end, colour, weight) {
        const left = Math.max((start - this.from) * this.scale, 0);
        const right = Math.min((end - this.from) * this.scale, this.bins);
        for (let bin = Math.floor(left); bin < right; bin++)
            this.shares[bin * PALETTE.length + colour] +=
                weight * (Math.min(right, bin + 1) - Math.max(left, bin));
    }
}

// What one row shows. A layer is { spans, weight, hides }, where `hides` is a colour to leave out.
class Layers {
    constructor(layers) {
        this.layers = layers;
        this.levels = new Map();
    }

    countWithin(from, to) {
        return sum(this.layers, ({spans}) => spans.after(to) - spans.after(from));
    }

    coverExactly(from, to, bins) {
        const cover = new Cover(from, to, bins);
        for (const {spans, weight, hides} of this.layers)
            for (let [i, end] = spans.within(from, to); i < end; i++)
                if (spans.colour[i] !== hides)
                    cover.add(
                        spans.start[i], spans.end[i], spans.colour[i], weight * spans.filled[i]);
        return cover;
    }

    // Computes the cover from the spans if each bin has few. Otherwise it uses a level of detail: a
    // cover of the whole run with a power of two of bins, which is built when first needed.
    cover(from, to, bins) {
        const fine = 2 ** Math.ceil(Math.log2(bins * data.length / (to - from)));
        if (this.countWithin(from, to) < 6 * bins || 3 * fine > this.countWithin(0, data.length))
            return this.coverExactly(from, to, bins);
        if (!this.levels.has(fine)) this.levels.set(fine, this.coverExactly(0, data.length, fine));
        const {shares, scale} = this.levels.get(fine);
        const cover = new Cover(from, to, bins);
        for (let bin = Math.floor(from * scale); bin < Math.min(to * scale, fine); bin++)
            for (let colour = 0; colour < PALETTE.length; colour++) {
                const share = shares[bin * PALETTE.length + colour];
                if (share) cover.add(bin / scale, (bin + 1) / scale, colour, share);
            }
        return cover;
    }
}
