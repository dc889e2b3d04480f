// A file as the request.

import { h } from "../dom.js";
import * as format from "../format.js";
import { scanRequest } from "./bodies.js";
import { contentsOf } from "./contents.js";

/** Past this, a picture that comes back is asked for as a PNG file: as JSON it could take gigabytes. */
const MOST_PIXELS_AS_JSON = 250_000;

export async function fileCard(request, title, note) {
  const { image, inputs = [] } = request ? await contentsOf(request) : {};
  const facts = [
    note,
    image && `${image.naturalWidth} × ${image.naturalHeight}`,
    ...inputs.map(({ dtype, shape }) => `${dtype} ${format.shape(shape)}`),
  ];
  return h("div", { class: "file" }, image, h("strong", {}, title), facts.filter(Boolean).join(" · "));
}

/** Whether its one output is a picture that grows with the input. */
function givesPictures({ outputs }) {
  return outputs.length === 1 && /^-?\d+,([13],-1,-1|-1,-1,[13])$/.test(String(outputs[0].shape));
}

function scanDraft(card, { target, body }) {
  const fields = h("input", { type: "number", min: 3, max: 64, placeholder: "auto" });
  const choice = h("div", { class: "controls" }, h("label", {}, "Values in a point", fields));
  return { content: [card, choice], request: () => scanRequest(target, body, fields.value || undefined) };
}

export async function fileDraft(model, request) {
  const card = await fileCard(request, request.body.name, format.bytes(request.body.size));
  if (request.kind === "scan") return scanDraft(card, request);
  const { image } = await contentsOf(request);
  const isLarge = request.kind === "image" && (!image || image.naturalWidth * image.naturalHeight > MOST_PIXELS_AS_JSON);
  if (isLarge && request.route === "predict" && givesPictures(model)) request.accept = "image/png";
  return { content: card, request: () => request };
}
