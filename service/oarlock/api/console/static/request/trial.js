// "Try it": a request on one side, and its result on the other.

import { call } from "../api.js";
import { read } from "../data/reader.js";
import { button, byId, callout, fill, h } from "../dom.js";
import * as format from "../format.js";
import { resultOf } from "../result/result.js";
import { contentsOf } from "./bodies.js";
import { copyButtons } from "./copy.js";
import { Editor } from "./editor.js";

const WHOLE_REPLY_BYTES = 4000;

class Trial {
  #hasSparseInput;
  #running;
  #summary = h("span", { class: "muted", role: "status" });
  #result = h("div", { class: "result" }, h("p", { class: "empty" }, "Run the request to see its result."));

  constructor(target, hasSparseInput) {
    this.#hasSparseInput = hasSparseInput;
    const snippet = h("div", { class: "snippet" });
    const actions = [
      button("Run", () => this.run(), { class: "primary", title: "Ctrl+Enter" }),
      ...copyButtons(() => this.editor.request(), snippet),
    ];
    this.editor = new Editor(target, (isFile) => {
      for (const action of actions) action.disabled = !this.editor.request();
      fill(snippet);
      if (isFile) this.run();
    });
    const head = (title, ...rest) => h("div", { class: "controls head" }, h("h3", {}, title), rest);
    const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && this.run();
    this.element = h(
      "div",
      { class: "trial", onkeydown },
      h(
        "div",
        { class: "card request" },
        head("Request", this.editor.tools),
        this.editor.element,
        h("div", { class: "controls" }, actions),
        snippet,
      ),
      h("div", { class: "card" }, head("Result", this.#summary), this.#result),
    );
    this.editor.useExample();
  }

  cancel() {
    this.#running?.abort();
  }

  async run() {
    const request = this.editor.request();
    if (!request) return;
    this.cancel();
    const { signal } = (this.#running = new AbortController());
    this.#summary.textContent = "Running…";
    this.#result.setAttribute("aria-busy", true);
    const [summary, content] = await this.#send(request, signal).catch((error) => [
      [error.status, error.code].filter(Boolean).join(" ") || "No result",
      callout("bad", "The request failed", error.message),
    ]);
    if (signal.aborted) return;
    this.#summary.textContent = summary;
    fill(this.#result, content).removeAttribute("aria-busy");
    this.#summary.scrollIntoView({ block: "nearest" });
  }

  async #send(request, signal) {
    const started = performance.now();
    const headers = { "Content-Type": request.type };
    const body = await call(request.url, { method: "POST", headers, body: request.body, signal });
    const milliseconds = performance.now() - started;
    const isCut = body.size > WHOLE_REPLY_BYTES;
    const [reply, sent] = await Promise.all([read("reply", body, isCut), contentsOf(request)]);
    const model = reply.model === request.target.model ? "" : `${reply.model} `; // An edit can name another.
    return [
      `${model}version ${reply.version} · ${format.rough(milliseconds)} ms · ${format.bytes(body.size)}`,
      resultOf({ outputs: reply.tensors, text: reply.text, body, isCut, ...sent }, this.#hasSparseInput),
    ];
  }
}

const section = byId("trial");
let trial, identity;

/** A trial outlasts an upgrade or a restart that keeps the model's inputs, and the user's edits with it. */
export function showTrial({ name, version, isDefault, inputs, state }) {
  section.hidden = state !== "ready";
  const target = { model: name, version: isDefault ? undefined : version };
  const wanted = JSON.stringify([target, inputs]);
  if (section.hidden || wanted === identity) return;
  trial?.cancel();
  identity = wanted;
  trial = new Trial(target, inputs.some((input) => input.sparse));
  fill(section, h("h2", {}, "Try it"), trial.element);
}

// The whole page takes a file, since a near miss would make the browser leave for it.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    section.classList.toggle("dragging", type === "dragover");
    const files = [...event.dataTransfer.files];
    if (type === "drop" && files.length && section.offsetParent) trial.editor.useFiles(files);
  });
}
