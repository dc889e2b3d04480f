// Paints a plane into a canvas of bounded size.

import { h } from "../dom.js";

/**
 * Where the canvas has fewer rows or columns than the plane, a pixel stands for a block of cells.
 * `colour(top, left, bottom, right)` gives a block's red, green, blue and alpha.
 */
export function paint({ height, width }, [rows, columns], label, colour) {
  const image = new ImageData(columns, rows);
  const edge = (pixel, pixels, cells) => Math.floor((pixel * cells) / pixels);
  for (let y = 0; y < rows; y++) {
    const [top, bottom] = [edge(y, rows, height), edge(y + 1, rows, height)];
    for (let x = 0; x < columns; x++) {
      const rgba = colour(top, edge(x, columns, width), bottom, edge(x + 1, columns, width));
      for (let part = 0; part < 4; part++) image.data[(y * columns + x) * 4 + part] = rgba[part];
    }
  }
  const canvas = h("canvas", { width: columns, height: rows, role: "img", "aria-label": label });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export const NOT_FINITE = [230, 40, 200, 255];
