// The request being put together: a draft for each way of asking the model, of which one is shown.

import { button, callout, fill, h } from "../dom.js";
import { endingsFor, fileRequest } from "./bodies.js";
import { TENSORS, modesFor, textDraft } from "./drafts.js";
import { fileDraft } from "./file_draft.js";

const notice = (content) => ({ content, request: () => undefined });
const either = new Intl.ListFormat("en-GB", { type: "disjunction" });

export class Editor {
  element = h("div", { class: "editor" });

  #model;
  #target;
  #onReplace;
  #onFile;
  #modes;
  #mode;
  #choices;
  #drafts = new Map();
  #typed = new Map();

  /** `onReplace` is called whenever another request is shown, and `onFile` once a file is ready to send. */
  constructor(model, target, { onReplace, onFile }) {
    [this.#model, this.#target, this.#onReplace, this.#onFile] = [model, target, onReplace, onFile];
    this.#modes = modesFor(model);
    this.#choices = this.#modes.map((mode) => button(mode.name, () => this.#open(mode)));
    const accept = endingsFor(model).map((ending) => `.${ending}`).join();
    const picker = h("input", { type: "file", accept, hidden: true });
    picker.addEventListener("change", () => {
      if (picker.files.length) this.useFiles([...picker.files]);
      picker.value = "";
    });
    this.tools = [
      this.#modes.length > 1 && h("div", { class: "switch", role: "group", "aria-label": "Send" }, this.#choices),
      button("Example", () => this.#useExample()),
      button("Open file…", () => picker.click()),
      picker,
    ];
  }

  /** The request as it stands, or undefined while there is none. */
  request() {
    return this.#drafts.get(this.#mode)?.request();
  }

  /** Loads the example, if it has not been tried yet or the server could not give it. */
  fillIn() {
    if (!this.#mode) this.#open(this.#modes[0]);
    else if (this.#drafts.get(this.#mode).isWorthRetrying) this.#useExample();
  }

  #open(mode) {
    this.#mode = mode;
    if (this.#drafts.has(mode)) this.#show();
    else this.#useExample();
  }

  #show() {
    this.#choices.forEach((choice, at) => choice.setAttribute("aria-pressed", this.#modes[at] === this.#mode));
    const [draft, typed] = [this.#drafts.get(this.#mode), this.#typed.get(this.#mode)];
    const back = button("Back to what you typed", () => this.#set(this.#mode, typed), { class: "link" });
    fill(this.element, draft.content, typed && typed !== draft && back);
    this.#onReplace();
  }

  #set(mode, draft) {
    this.#drafts.set(mode, draft);
    if (draft.isTyped) this.#typed.set(mode, draft);
    if (mode === this.#mode) this.#show();
  }

  /** Whether the draft is now shown. One that has been replaced while it was made is dropped. */
  async #setWhenMade(message, making) {
    const [mode, waiting] = [this.#mode, notice(h("p", { class: "empty" }, message))];
    this.#set(mode, waiting);
    const draft = await making;
    if (this.#drafts.get(mode) !== waiting) return false;
    this.#set(mode, draft);
    return mode === this.#mode;
  }

  #useExample() {
    const mode = this.#mode;
    const replace = (draft) => {
      this.#set(mode, draft);
      this.element.querySelector("textarea").focus();
    };
    const making = Promise.resolve(mode.start(this.#model, this.#target, replace)).catch((error) => ({
      ...notice(callout("bad", "Cannot load the example", error.message)),
      isWorthRetrying: error.status !== 400,
    }));
    this.#setWhenMade("Loading the example…", making);
  }

  async useFiles([file, ...others]) {
    const refuse = (title, advice) => this.#set(this.#mode, notice(callout("bad", title, advice)));
    if (others.length) return refuse("Drop one file", "For several inputs, save them by name in a .npz file.");
    const request = fileRequest(this.#model, this.#target, file);
    if (!request) {
      const endings = endingsFor(this.#model).map((ending) => `.${ending}`);
      return refuse(`Cannot send ${file.name}`, `This model takes a ${either.format(endings)} file.`);
    }
    const holdsTensors = ["npy", "npz"].includes(request.kind);
    this.#mode = (!holdsTensors && this.#modes.find((mode) => mode !== TENSORS)) || TENSORS;
    const making = request.kind === "text" ? this.#draftOfText(file) : fileDraft(this.#model, request);
    if (await this.#setWhenMade("Opening the file…", making)) this.#onFile();
  }

  async #draftOfText(file) {
    try {
      const text = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
      return textDraft(this.#model, this.#target, text, file.name);
    } catch {
      return notice(callout("bad", `Cannot send ${file.name}`, "It is not UTF-8 text; save it as that."));
    }
  }
}
