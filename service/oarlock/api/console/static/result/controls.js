// The small controls above a view.

import { fill, h } from "../dom.js";
import { Planes } from "./planes.js";

const LAYOUTS = ["channels first", "channels last"];

/** Picks one of `size` places, from 0, and keeps the choice in `picks`. There is nothing to pick from one. */
export function stepper(picks, label, size, onPick) {
  const value = () => (picks.get(label) < size ? picks.get(label) : 0);
  function oninput({ target }) {
    if (target.value === "" || !target.validity.valid) return;
    picks.set(label, target.valueAsNumber);
    onPick(value());
  }
  const field = h("input", { type: "number", min: 0, max: size - 1, value: value(), oninput });
  return { value, element: size > 1 && h("label", {}, label, field, `of 0–${size - 1}`) };
}

export function menu(label, names, chosen, onPick) {
  const options = names.map((name, index) => h("option", { selected: index === chosen }, name));
  return h("label", {}, label, h("select", { onchange: ({ target }) => onPick(target.selectedIndex) }, options));
}

/**
 * A view of one sample of a tensor, with controls for which.
 * `draw(planes, sample, channel)` gives its content, and `pickChannel(planes)` whether it shows one channel.
 */
export function planeView(tensor, picks, draw, pickChannel) {
  const [steppers, stage] = [h("span", { class: "steppers" }), h("div")];
  const layoutKey = `Layout of ${tensor.name} ${tensor.shape}`;

  function layOut() {
    const planes = new Planes(tensor, picks.get(layoutKey));
    const redraw = () => fill(stage, draw(planes, sample.value(), channel.value()));
    const sample = stepper(picks, "Sample", planes.samples, redraw);
    const channel = stepper(picks, "Channel", pickChannel(planes) ? planes.channels : 1, redraw);
    fill(steppers, sample.element, channel.element);
    redraw();
    return planes;
  }

  const { channelsLast } = layOut();
  const guess = new Planes(tensor);
  const isPlain = guess.rank < 3 || (guess.channels === 1 && guess.width > 4);
  function pickLayout(picked) {
    picks.set(layoutKey, picked === 1);
    layOut();
  }
  const layout = !isPlain && menu("Layout", LAYOUTS, Number(channelsLast), pickLayout);
  return [h("div", { class: "controls" }, steppers, layout), stage];
}
