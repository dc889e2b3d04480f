// The picture that was sent, for a result to be drawn over.

import { call } from "../api.js";
import { h, loadImage } from "../dom.js";
import { fetchOptions } from "../request/bodies.js";

/** For a file that the browser cannot show, such as a PDF or a TIFF. It has the result on it already. */
export async function drawnByServer({ request, version }, page) {
  const address = new URL(request.url);
  address.searchParams.set("version", version);
  if (page) address.searchParams.set("page", page);
  const file = await call(address, fetchOptions({ ...request, accept: "image/png" }));
  return loadImage(file, page ? `Page ${page}` : "The picture with its result");
}

/** `layers` are stretched over the picture. */
export function overlaid(image, { width, height }, ...layers) {
  const frame = h("div", { class: "overlaid" }, image.cloneNode(), layers);
  frame.style.aspectRatio = width / height;
  frame.style.setProperty("--ratio", width / height);
  return frame;
}

export const beside = (picture, ...words) => h("div", { class: "beside" }, picture, h("div", { class: "words" }, words));
