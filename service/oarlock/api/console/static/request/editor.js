// The request being put together: the model's example, edited or not, or else a file.

import { call, exampleUrl } from "../api.js";
import { read } from "../data/reader.js";
import { button, callout, fill, h } from "../dom.js";
import * as format from "../format.js";
import { ACCEPTED_FILES, contentsOf, exampleRequest, fileRequest, typedRequest } from "./bodies.js";

const EDITABLE_BYTES = 40_000;

export class Editor {
  /** Gives the request as it stands, or undefined while there is none. */
  request = () => undefined;
  element = h("div", { class: "editor" });

  #target;
  #onChange;
  #turn = 0;

  /** `onChange(isFile)` is called whenever the request becomes another. */
  constructor(target, onChange) {
    this.#target = target;
    this.#onChange = onChange;
    const picker = h("input", { type: "file", accept: ACCEPTED_FILES, hidden: true });
    picker.addEventListener("change", () => {
      if (picker.files.length) this.useFiles([...picker.files]);
      picker.value = "";
    });
    this.tools = [button("Example", () => this.useExample()), button("Open file…", () => picker.click()), picker];
  }

  /** Shows `content`, and gives a test of whether it is still the latest thing shown. */
  #show(content, request = () => undefined, isFile = false) {
    const turn = ++this.#turn;
    this.request = request;
    fill(this.element, content);
    this.#onChange(isFile);
    return () => turn === this.#turn;
  }

  #edit(text) {
    const field = h("textarea", { class: "code", "aria-label": "Request body", spellcheck: "false", wrap: "off" });
    field.value = text;
    field.addEventListener("input", () => this.#onChange(false));
    const hint = h("p", { class: "hint" }, "Edit the JSON, or drop an image, .npy or .npz file here.");
    this.#show([field, hint], () => typedRequest(this.#target, field.value));
    return field;
  }

  #preview(text, blob) {
    const { model, version } = this.#target;
    const blank = JSON.stringify({ model, version, inputs: {} }, null, 2);
    const hint = `Cut short here; all ${format.bytes(blob.size)} are sent. Drop an image, .npy or .npz file, or `;
    const content = [
      h("pre", { class: "code", tabindex: 0, role: "group", "aria-label": "Request body" }, text),
      h("p", { class: "hint" }, hint, button("write your own", () => this.#edit(blank).focus(), { class: "link" }), "."),
    ];
    this.#show(content, () => exampleRequest(this.#target, blob));
  }

  async useExample() {
    const isCurrent = this.#show(h("p", { class: "empty" }, "Loading the example…"));
    try {
      const blob = await call(exampleUrl(this.#target));
      const isLarge = blob.size > EDITABLE_BYTES;
      const { text } = await read("outline", blob, isLarge);
      if (isCurrent()) isLarge ? this.#preview(text, blob) : this.#edit(text);
    } catch (error) {
      if (isCurrent()) this.#show(callout("bad", "Cannot load the example", error.message));
    }
  }

  async useFiles([file, ...others]) {
    if (others.length) {
      return this.#show(callout("bad", "Drop one file", "For several inputs, save them by name in a .npz file."));
    }
    const request = fileRequest(this.#target, file);
    if (!request) {
      return this.#show(callout("bad", `Cannot send ${file.name}`, "Use a JPEG, PNG, WebP, .npy or .npz file."));
    }
    const card = h("div", { class: "file" }, h("strong", {}, file.name), format.bytes(file.size));
    this.#show(card, () => request, true);
    const { image, inputs } = await contentsOf(request);
    if (image) card.prepend(image);
    if (image) card.append(` · ${image.naturalWidth} × ${image.naturalHeight}`);
    for (const { dtype, shape } of inputs) card.append(` · ${dtype} ${format.shape(shape)}`);
  }
}
