// A request as a shell command or a Python program. The key is read from the environment, never copied.

import { hasKey, url } from "../api.js";

const LONGEST_ARGUMENT = 8000;

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl({ kind, url: address, source, type, accept, body }) {
  const key = hasKey() && '-H "Authorization: Bearer $OARLOCK_API_KEY"';
  const curl = (where, ...lines) => [`curl -sS ${shellWord(where)}`, key, ...lines].filter(Boolean).join(" \\\n  ");
  const saving = accept && `-H ${shellWord(`Accept: ${accept}`)} -o result.png`;
  const post = (data) => curl(address, type && `-H ${shellWord(`Content-Type: ${type}`)}`, saving, data);
  if (source) return `${curl(source)} |\n${post("--data-binary @-")}`;
  // A program's argument has a limit, and printf is part of the shell.
  if (body.length > LONGEST_ARGUMENT) return `printf %s ${shellWord(body)} |\n${post("--data-binary @-")}`;
  if (typeof body === "string") return post(`--data-raw ${shellWord(body)}`);
  // From standard input, as -F would read a comma or a semicolon in the name as its own.
  if (kind === "scan") return post(`-F scan=@- < ${shellWord(`./${body.name}`)}`);
  return post(`--data-binary ${shellWord(`@./${body.name}`)}`);
}

// A JSON string is also a Python one.
const pythonText = JSON.stringify;
const pythonBlock = (text) => (/'''|'$|\\$|[\0\r]/.test(text) ? pythonText(text) : `r'''${text}'''`);
const pythonPath = (file) => `Path(${pythonText(file.name)})`;
const listed = (...parts) => parts.filter(Boolean).join(", ");

const PYTHON_KEY = 'os.environ["OARLOCK_API_KEY"]';

function withClient({ kind, route, target, body }) {
  const isFile = body instanceof File;
  const items = isFile ? (kind === "scan" ? "scan=" : "") + pythonPath(body) : `text=${pythonText(JSON.parse(body).input.text)}`;
  return `${isFile ? "from pathlib import Path\n" : ""}
import oarlock

client = oarlock.Client(${listed(pythonText(url("").replace(/\/$/, "")), hasKey() && `api_key=${PYTHON_KEY}`)})
print(client.${route}(${listed(pythonText(target.model), items, target.version && `version=${target.version}`)}))
`;
}

/** The body goes as it stands, so that nothing in it is reinterpreted. */
function withHttpx({ url: address, source, type, accept, body }) {
  const key = hasKey() && `headers={"Authorization": "Bearer " + ${PYTHON_KEY}}`;
  const fetched = source && `http.get(${pythonText(source)}).content`;
  const given = fetched || (body instanceof File ? `open(${pythonText(body.name)}, "rb")` : pythonBlock(body));
  const headers = pythonText({ "Content-Type": type, Accept: accept });
  const sent = type ? `content=body, headers=${headers}` : 'files={"scan": body}';
  const use = accept ? 'with open("result.png", "wb") as file:\n    file.write(reply.raise_for_status().content)' : "print(reply.json())";
  return `
import httpx

http = httpx.Client(${listed(key, "timeout=60")})
body = ${given}
reply = http.post(${pythonText(address)}, ${sent})
${use}
`;
}

export function asPython(request) {
  const { kind, body, fields, accept, holdsItems } = request;
  const isPlainText = holdsItems && kind === "typed" && String(Object.keys(JSON.parse(body))) === "input";
  const suitsClient = (body instanceof File || isPlainText) && !fields && !accept && kind !== "csv";
  const program = suitsClient ? withClient(request) : withHttpx(request);
  return hasKey() ? `import os\n${program}` : program.trimStart();
}
