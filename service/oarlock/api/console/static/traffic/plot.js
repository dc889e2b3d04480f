// A line plot over the recent past.

import { fill, h, svg } from "../dom.js";
import { rough } from "../format.js";
import { GAP_SECONDS, WINDOW_SECONDS, now } from "./history.js";

const HEIGHT = 104;
const MARGIN = { top: 8, right: 4, bottom: 20, left: 38 };
const TIME_TICKS = [
  [WINDOW_SECONDS, `−${WINDOW_SECONDS} s`, "start"],
  [WINDOW_SECONDS / 2, `−${WINDOW_SECONDS / 2} s`, "middle"],
  [0, "now", "end"],
];

/** A top for the axis that is round, and whose half is round too. */
function roundTop(highest, least) {
  const top = Math.max(highest, least);
  const power = 10 ** Math.floor(Math.log10(top));
  return power * [1, 2, 4, 6, 8, 10].find((step) => power * step >= top);
}

/** A line through each run of readings, and a dot for a reading that stands alone. */
function trace(points, key, x, y) {
  const joins = (a, b) => a?.[key] != null && b?.[key] != null && a.age - b.age <= GAP_SECONDS;
  const steps = points.map((point, index) => {
    if (point[key] === null) return "";
    const place = `${x(point.age).toFixed(1)} ${y(point[key]).toFixed(1)}`;
    if (joins(points[index - 1], point)) return `L${place}`;
    return joins(point, points[index + 1]) ? `M${place}` : `M${place}m-1 0a1 1 0 0 0 2 0a1 1 0 0 0-2 0`;
  });
  return steps.join("");
}

const classOf = (key) => key.replace(" ", "-");

export class Plot {
  #options;
  #points = [];
  #pointerX = null;
  #legend = h("div", { class: "legend" });
  #drawing = svg("svg", { height: HEIGHT, "aria-hidden": "true" });

  /** `series` lists the keys of a point to draw, and `least` is the lowest top of the axis. */
  constructor(options) {
    this.#options = options;
    const caption = h("figcaption", {}, options.title, " ", h("span", { class: "muted" }, options.unit));
    this.element = h("figure", { class: "card plot" }, caption, this.#legend, this.#drawing);
    this.#drawing.addEventListener("pointermove", (event) => {
      this.#pointerX = event.clientX - this.#drawing.getBoundingClientRect().left;
      this.#draw();
    });
    this.#drawing.addEventListener("pointerleave", () => {
      this.#pointerX = null;
      this.#draw();
    });
    new ResizeObserver(() => this.#draw()).observe(this.#drawing);
  }

  show(points) {
    const time = now();
    const aged = points.map((point) => ({ ...point, age: time - point.time }));
    this.#points = aged.filter(({ age }) => age <= WINDOW_SECONDS);
    this.#draw();
  }

  #draw() {
    const { series, least } = this.#options;
    const points = this.#points;
    const [left, right] = [MARGIN.left, this.#drawing.getBoundingClientRect().width - MARGIN.right];
    const bottom = HEIGHT - MARGIN.bottom;
    const top = roundTop(Math.max(...points.flatMap((point) => series.map((key) => point[key] ?? 0))), least);
    const x = (age) => right - ((right - left) * age) / WINDOW_SECONDS;
    const y = (value) => bottom - ((bottom - MARGIN.top) * value) / top;

    const distance = (point) => Math.abs(x(point.age) - this.#pointerX);
    const pointed = this.#pointerX === null ? undefined : [...points].sort((a, b) => distance(a) - distance(b))[0];
    const read = pointed ?? points.findLast((point) => point.age <= GAP_SECONDS && point[series[0]] !== null);

    fill(
      this.#legend,
      series.map((key) =>
        h("span", { class: classOf(key) }, h("strong", {}, read?.[key] != null && rough(read[key])), ` ${key}`),
      ),
    );
    fill(
      this.#drawing,
      [0, top / 2, top].map((value) => [
        svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
        svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, rough(value)),
      ]),
      TIME_TICKS.map(([age, label, anchor]) =>
        svg("text", { class: anchor, x: x(age), y: HEIGHT - 3, "text-anchor": anchor }, label),
      ),
      pointed && svg("line", { class: "cursor", x1: x(pointed.age), x2: x(pointed.age), y1: MARGIN.top, y2: bottom }),
      [...series].reverse().map((key) => svg("path", { class: classOf(key), d: trace(points, key, x, y) })),
    );
  }
}
