// A request as a shell command or a Python program. The key is read from the environment, never copied.

import { exampleUrl, hasKey } from "../api.js";

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl({ kind, target, url, type, body }) {
  const key = hasKey() ? ['-H "Authorization: Bearer $OARLOCK_API_KEY"'] : [];
  const command = (...lines) => lines.join(" \\\n  ");
  const post = (data) => command(`curl -sS ${shellWord(url)}`, ...key, `-H ${shellWord(`Content-Type: ${type}`)}`, data);
  if (kind === "typed") return post(`--data-raw ${shellWord(body)}`);
  if (kind !== "example") return post(`--data-binary ${shellWord(`@./${body.name}`)}`);
  return `${command(`curl -sS ${shellWord(exampleUrl(target))}`, ...key)} |\n${post("--data-binary @-")}`;
}

// A JSON string is also a Python one.
const pythonText = JSON.stringify;
const pythonBlock = (text) => (/'''|'$|\\$|[\0\r]/.test(text) ? pythonText(text) : `r'''${text}'''`);

function pythonBody({ kind, target, body }) {
  if (kind === "typed") return pythonBlock(body);
  if (kind === "example") return `http.get(${pythonText(exampleUrl(target))}).content`;
  return `Path(${pythonText(body.name)}).read_bytes()`;
}

export function asPython(request) {
  const standard = [hasKey() && "import os", request.body instanceof File && "from pathlib import Path"];
  const key = hasKey() ? 'headers={"Authorization": "Bearer " + os.environ["OARLOCK_API_KEY"]}, ' : "";
  const statements = [
    `http = httpx.Client(${key}timeout=60)`,
    `body = ${pythonBody(request)}`,
    `reply = http.post(${pythonText(request.url)}, content=body, headers={"Content-Type": ${pythonText(request.type)}})`,
    "print(reply.json())",
  ];
  const blocks = [standard.filter(Boolean), ["import httpx"], statements];
  return `${blocks.filter((lines) => lines.length).map((lines) => lines.join("\n")).join("\n\n")}\n`;
}
