// A plot of one rate over the last hour, with its present value above it.

import { el, update } from "./dom.js";
import { clock } from "./format.js";

const MINUTE = 60_000;
// A young node has little history, so the time axis grows in these steps.
const WINDOWS = [2, 4, 10, 20, 30, 60].map((minutes) => minutes * MINUTE);
const MOST_POINTS = 120;
const TOP = 16;
const BOTTOM = 17;

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(text);
  return node;
}

// ceiling returns a round number at or above n.
function ceiling(n) {
  const magnitude = 10 ** Math.floor(Math.log10(n));
  return magnitude * [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= n);
}

// averaged merges the points of each period into one. Periods are fixed to
// the clock, so that the line keeps its shape as it moves.
function averaged(points, period) {
  const groups = {};
  for (const p of points) (groups[Math.floor(p.time / period)] ??= []).push(p);
  return Object.values(groups).map((group) => {
    const values = group.map((p) => p.value).filter((value) => value !== undefined);
    return { time: group.at(-1).time, value: values.length ? values.reduce((a, b) => a + b) / values.length : undefined };
  });
}

export class Plot {
  #points = [];
  #current;
  #pointerX;

  // field names the rate, format words it, the scale reaches floor at least,
  // and period says what the present value covers.
  constructor(figure, field, format, floor, period = "over the last minute") {
    Object.assign(this, { field, format, floor, period });
    this.value = el("p", "figure");
    this.svg = shape("svg", { "aria-hidden": true });
    figure.append(this.value, this.svg);
    this.svg.addEventListener("pointermove", (event) => this.#point(event.clientX - this.svg.getBoundingClientRect().left));
    this.svg.addEventListener("pointerleave", () => this.#point(undefined));
    new ResizeObserver(() => this.#draw()).observe(figure);
  }

  setHistory(points) {
    this.#points = points.map((point) => ({ time: Date.parse(point.time), value: point[this.field] }));
    this.#draw();
  }

  setRate(rate) {
    this.#current = rate[this.field];
    this.#draw();
  }

  #point(x) {
    this.#pointerX = x;
    this.#draw();
  }

  #caption(value, when) {
    update(this.value, value === undefined ? "–" : this.format(value), " ", el("small", "", when));
  }

  #draw() {
    const { width, height } = this.svg.getBoundingClientRect();
    const end = this.#points.at(-1)?.time ?? 0;
    const covered = end - (this.#points[0]?.time ?? 0);
    const window = WINDOWS.find((w) => w >= covered) ?? WINDOWS.at(-1);
    const points = averaged(this.#points, window / MOST_POINTS);
    const top = ceiling(Math.max(this.floor, ...points.map((p) => p.value ?? 0)));
    const base = height - BOTTOM;
    const x = (time) => Math.max(0, width * (1 - (end - time) / window));
    const y = (value) => base - (value / top) * (base - TOP);

    // A period with no products has no delay, which breaks the line into runs.
    const runs = [[]];
    for (const p of points) {
      if (p.value === undefined) runs.push([]);
      else runs.at(-1).push([x(p.time).toFixed(1), y(p.value).toFixed(1)]);
    }
    const drawn = runs.filter((run) => run.length > 0);
    const label = (at, anchor, text) => shape("text", { x: at, y: height - 2, "text-anchor": anchor }, text);
    this.svg.replaceChildren(
      ...[0, top / 2, top].map((v) => shape("path", { class: "grid", d: `M0 ${Math.round(y(v)) + 0.5}H${width}` })),
      shape("path", { class: "area", d: drawn.map((run) => `M${run[0][0]} ${base}L${run.join(" ")}V${base}z`).join("") }),
      shape("path", { class: "line", d: drawn.map((run) => `M${run.join(" ")}h0`).join("") }),
      shape("text", { x: width, y: TOP - 4, "text-anchor": "end" }, this.format(top)),
      label(0, "start", `${window / MINUTE} min ago`),
      label(width / 2, "middle", `${window / MINUTE / 2} min`),
      label(width, "end", "now"),
    );

    const pointed = points.find((p) => x(p.time) >= this.#pointerX);
    if (pointed) {
      this.svg.append(shape("path", { class: "cursor", d: `M${x(pointed.time)} ${TOP}V${base}` }));
      this.#caption(pointed.value, `at ${clock(pointed.time)}`);
    } else {
      this.#caption(this.#current, this.period);
    }
  }
}
