// The picture that was sent, for a result to be drawn over.

import { call } from "../api.js";
import { button, h, loadImage } from "../dom.js";
import { fetchOptions } from "../request/bodies.js";
import { enlargeButton } from "../result/enlarge.js";
import { download } from "../result/json.js";

/** The same request's answer as a file of another type. `page` picks one of a document. */
export function answerAs({ request, version }, accept, page) {
  const address = new URL(request.url);
  address.searchParams.set("version", version);
  if (page) address.searchParams.set("pages", page);
  return call(address, fetchOptions({ ...request, accept }));
}

/** For a file that the browser cannot show, such as a PDF or a TIFF. It has the result on it already. */
export const drawnByServer = async (run, page) =>
  loadImage(await answerAs(run, "image/png", page), page ? `Page ${page}` : "The picture with its result");

export function downloadButton(label, name, make) {
  const save = () => make().then((file) => download(file, name), (error) => (control.textContent = error.message));
  const control = button(label, save);
  return control;
}

/** A frame of `overlaid`, with the buttons that enlarge it and save it. */
export function withTools(run, frame, page) {
  const save = downloadButton("Download", "result.png", () => answerAs(run, "image/png", page));
  return h("div", {}, frame, h("div", { class: "controls tools" }, enlargeButton(frame, Number(frame.dataset.width)), save));
}

/** `layers` are stretched over the picture. */
export function overlaid(image, { width, height }, ...layers) {
  const frame = h("div", { class: "overlaid", "data-width": width }, image.cloneNode(), layers);
  frame.style.aspectRatio = width / height;
  frame.style.setProperty("--ratio", width / height);
  return frame;
}

export const beside = (picture, ...words) => h("div", { class: "beside" }, picture, h("div", { class: "words" }, words));
