// A request on one side, and its result on the other.

import { exchange } from "../api.js";
import { answerOf } from "../answers/answer.js";
import { read } from "../data/reader.js";
import { button, callout, fill, h } from "../dom.js";
import * as format from "../format.js";
import { pictureFileView } from "../result/picture.js";
import { resultOf } from "../result/result.js";
import { fetchOptions } from "./bodies.js";
import { contentsOf } from "./contents.js";
import { copyButtons } from "./copy.js";
import { Editor } from "./editor.js";

const WHOLE_REPLY_BYTES = 4000;

export class Trial {
  #model;
  #running;
  /** The output, view, sample and channel that the user has picked, which the next result opens with. */
  #picks = new Map();
  #summary = h("span", { class: "muted", role: "status" });
  #result = h("div", { class: "result" });

  constructor(model, target) {
    this.#model = model;
    const snippet = h("div", { class: "snippet" });
    const actions = [
      button("Run", () => this.run(), { class: "primary", title: "Ctrl+Enter" }),
      ...copyButtons(() => this.editor.request(), snippet),
    ];
    const onReplace = () => {
      for (const action of actions) action.disabled = !this.editor.request();
      fill(snippet);
      this.clear();
    };
    this.editor = new Editor(model, target, { onReplace, onFile: () => this.run() });
    const head = (title, ...rest) => h("div", { class: "controls head" }, h("h3", {}, title), rest);
    const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && this.run();
    this.element = h(
      "div",
      { class: { ocr: "trial of-pages", null: "trial" }[model.task] ?? "trial of-task", onkeydown },
      h(
        "div",
        { class: "card request", oninput: () => fill(snippet) },
        head("Request", this.editor.tools),
        this.editor.element,
        h("div", { class: "controls" }, actions),
        snippet,
      ),
      h("div", { class: "card outcome" }, head("Result", this.#summary), this.#result),
    );
  }

  /** Drops the result, and any that is still to come. */
  clear() {
    this.#running?.abort();
    this.#summary.textContent = "";
    fill(this.#result, h("p", { class: "empty" }, "Run the request to see its result.")).removeAttribute("aria-busy");
  }

  async run() {
    const request = this.editor.request();
    if (!request) return;
    this.#running?.abort();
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
    const { body, headers } = await exchange(request.url, { ...fetchOptions(request), signal });
    const cost = [format.duration(performance.now() - started), format.bytes(body.size)];
    const summary = (who) => [who, ...cost].filter(Boolean).join(" · ");
    const sent = { model: this.#model, request, body, picks: this.#picks, ...(await contentsOf(request)) };
    if (request.accept) return [summary(`version ${headers.get("X-Oarlock-Model-Version")}`), await pictureFileView(sent)];

    const isCut = body.size > WHOLE_REPLY_BYTES;
    const { model, version, tensors, ...reply } = await read("reply", body, isCut);
    const run = { ...sent, ...reply, outputs: tensors, version, isCut };
    const other = model === request.target.model ? "" : `${model} `; // An edit can name another.
    return [summary(version && `${other}version ${version}`), resultOf(run, await answerOf(run))];
  }
}
