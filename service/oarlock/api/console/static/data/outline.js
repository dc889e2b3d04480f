// Lays out JSON for reading. Tokens are copied and never parsed, so no number can change.

import { count } from "../format.js";

const BLANK = /\s*/y;
const BARE_TOKEN = /[^\s,\]}]+/y;
const LIMITS = { row: 10, list: 4, object: 50, string: 120, total: 20_000 };

/** `text` is valid JSON. With `cut`, long lists and strings end in a count of what is left out. */
export function outline(text, cut) {
  let at = 0;
  let written = 0;

  function take(pattern) {
    pattern.lastIndex = at;
    const token = pattern.exec(text)[0];
    at += token.length;
    return token;
  }

  function peek() {
    take(BLANK);
    return text[at];
  }

  function skipString() {
    for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
    at++;
  }

  /** Moves to the bracket that closes the present list or object, and counts the items passed. */
  function skipItems() {
    let items = 1;
    for (let depth = 0; at < text.length; ) {
      const letter = text[at];
      if (letter === '"') {
        skipString();
        continue;
      }
      if (letter === "[" || letter === "{") depth++;
      else if ((letter === "]" || letter === "}") && depth-- === 0) break;
      else if (letter === "," && depth === 0) items++;
      at++;
    }
    return items;
  }

  function items(limit, item) {
    const parts = [];
    for (at++; !"]}".includes(peek()); ) {
      const isFull = cut && parts.length >= (written > LIMITS.total ? 1 : limit);
      parts.push(isFull ? `… ${count(skipItems())} more` : item());
      if (peek() === ",") at++;
    }
    at++;
    return parts;
  }

  function scalar() {
    const start = at;
    if (text[at] === '"') skipString();
    else take(BARE_TOKEN);
    const extra = cut ? at - start - LIMITS.string : 0;
    const token = extra > 1 ? `${text.slice(start, at - extra)}… ${count(extra - 1)} more"` : text.slice(start, at);
    written += token.length;
    return token;
  }

  const startsNestedList = () => peek() === "[" && /^\[\s*[[{]/.test(text.slice(at, at + 64));

  function member(indent) {
    const key = scalar();
    peek();
    at++;
    return startsNestedList() ? `${key}:\n${indent}  ${value(`${indent}  `)}` : `${key}: ${value(indent)}`;
  }

  function value(indent) {
    if (startsNestedList()) return `[${items(LIMITS.list, () => value(`${indent} `)).join(`,\n${indent} `)}]`;
    if (peek() === "[") return `[${items(LIMITS.row, () => value(indent)).join(", ")}]`;
    if (peek() !== "{") return scalar();
    const members = items(LIMITS.object, () => `${indent}  ${member(`${indent}  `)}`);
    return members.length ? `{\n${members.join(",\n")}\n${indent}}` : "{}";
  }

  return value("");
}
