// A colour for each class. All are dark enough for white text.

const COLOURS = [
  [0, 114, 178], [196, 78, 0], [0, 128, 92], [170, 51, 119], [102, 76, 194],
  [140, 109, 0], [200, 36, 52], [0, 124, 140], [92, 122, 20], [110, 90, 80],
];

export const colourOf = (index) => COLOURS[Math.abs(index) % COLOURS.length];

export function coloured(element, index) {
  element.style.setProperty("--colour", `rgb(${colourOf(index)})`);
  return element;
}
