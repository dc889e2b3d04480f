// The small controls above a view.

import { fill, h } from "../dom.js";
import { Planes } from "./planes.js";

const LAYOUTS = ["channels first", "channels last"];

/** Picks one of `size` places, from 0. There is nothing to pick from one. */
export function stepper(label, size, onPick) {
  if (size < 2) return null;
  const oninput = ({ target }) => target.value !== "" && target.validity.valid && onPick(target.valueAsNumber);
  const field = h("input", { type: "number", min: 0, max: size - 1, value: 0, oninput });
  return h("label", {}, label, field, `of 0–${size - 1}`);
}

export function menu(label, names, chosen, onPick) {
  const options = names.map((name, index) => h("option", { selected: index === chosen }, name));
  return h("label", {}, label, h("select", { onchange: ({ target }) => onPick(target.selectedIndex) }, options));
}

/**
 * A view of one sample of a tensor, with controls for which.
 * `draw(planes, sample, channel)` gives its content, and `pickChannel(planes)` whether it shows one channel.
 */
export function planeView(tensor, draw, pickChannel) {
  const [steppers, stage] = [h("span", { class: "steppers" }), h("div")];
  const guess = new Planes(tensor);

  function layOut(planes) {
    let [sample, channel] = [0, 0];
    const redraw = () => fill(stage, draw(planes, sample, channel));
    fill(
      steppers,
      stepper("Sample", planes.samples, (picked) => redraw((sample = picked))),
      pickChannel(planes) && stepper("Channel", planes.channels, (picked) => redraw((channel = picked))),
    );
    redraw();
  }

  layOut(guess);
  const isPlain = guess.rank < 3 || (guess.channels === 1 && guess.width > 4);
  const relayOut = (picked) => layOut(new Planes(tensor, picked === 1));
  const layout = !isPlain && menu("Layout", LAYOUTS, Number(guess.channelsLast), relayOut);
  return [h("div", { class: "controls" }, steppers, layout), stage];
}
