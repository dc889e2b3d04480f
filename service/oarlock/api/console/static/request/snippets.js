// A request as a shell command or a Python program. The key is read from the environment, never copied.

import { exampleUrl, hasKey, url } from "../api.js";

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl({ kind, target, url: address, type, body }) {
  const key = hasKey() ? ['-H "Authorization: Bearer $OARLOCK_API_KEY"'] : [];
  const command = (...lines) => lines.join(" \\\n  ");
  const header = `-H ${shellWord(`Content-Type: ${type}`)}`;
  const post = (data) => command(`curl -sS ${shellWord(address)}`, ...key, header, data);
  if (kind === "typed") return post(`--data-raw ${shellWord(body)}`);
  if (kind !== "example") return post(`--data-binary ${shellWord(`@./${body.name}`)}`);
  return `${command(`curl -sS ${shellWord(exampleUrl(target))}`, ...key)} |\n${post("--data-binary @-")}`;
}

// A JSON string is also a Python one.
const pythonText = JSON.stringify;
const pythonBlock = (text) => (/'''|'$|\\$|[\0\r]/.test(text) ? pythonText(text) : `r'''${text}'''`);

const PYTHON_KEY = 'os.environ["OARLOCK_API_KEY"]';

function withClient({ target, body }) {
  const server = [pythonText(url("").replace(/\/$/, "")), hasKey() && `api_key=${PYTHON_KEY}`];
  const version = target.version && `version=${target.version}`;
  const call = [pythonText(target.model), `Path(${pythonText(body.name)})`, version];
  return `from pathlib import Path

import oarlock

client = oarlock.Client(${server.filter(Boolean).join(", ")})
outputs = client.predict(${call.filter(Boolean).join(", ")})
print(outputs)
`;
}

/** oarlock.Client takes arrays and files. JSON goes as it stands, so that nothing in it is reinterpreted. */
function withHttpx({ kind, target, url: address, body }) {
  const key = hasKey() ? `headers={"Authorization": "Bearer " + ${PYTHON_KEY}}, ` : "";
  return `
import httpx

http = httpx.Client(${key}timeout=60)
body = ${kind === "typed" ? pythonBlock(body) : `http.get(${pythonText(exampleUrl(target))}).content`}
print(http.post(${pythonText(address)}, content=body).json())
`;
}

export function asPython(request) {
  const program = request.body instanceof File ? withClient(request) : withHttpx(request);
  return hasKey() ? `import os\n${program}` : program.trimStart();
}
