// A request as a shell command or a Python program. The key is read from the environment, never copied.

import { hasKey, url } from "../api.js";

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl({ kind, url: address, source, type, accept, body }) {
  const key = hasKey() && '-H "Authorization: Bearer $OARLOCK_API_KEY"';
  const curl = (where, ...lines) => [`curl -sS ${shellWord(where)}`, key, ...lines].filter(Boolean).join(" \\\n  ");
  const saving = accept && `-H ${shellWord(`Accept: ${accept}`)} -o result.png`;
  const post = (data) => curl(address, type && `-H ${shellWord(`Content-Type: ${type}`)}`, saving, data);
  if (source) return `${curl(source)} |\n${post("--data-binary @-")}`;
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
const KEYWORDS = { scan: "scan=", csv: "rows=", text: "text=" };

function withClient({ kind, route, target, body }) {
  const isFile = body instanceof File;
  const items = isFile ? (KEYWORDS[kind] ?? "") + pythonPath(body) : `text=${pythonText(JSON.parse(body).input.text)}`;
  return `${isFile ? "from pathlib import Path\n" : ""}
import oarlock

client = oarlock.Client(${listed(pythonText(url("").replace(/\/$/, "")), hasKey() && `api_key=${PYTHON_KEY}`)})
print(client.${route}(${listed(pythonText(target.model), items, target.version && `version=${target.version}`)}))
`;
}

/** The body goes as it stands, so that nothing in it is reinterpreted. */
function withHttpx({ url: address, source, type, body }) {
  const key = hasKey() && `headers={"Authorization": "Bearer " + ${PYTHON_KEY}}`;
  const fetched = source && `http.get(${pythonText(source)}).content`;
  const given = fetched || (body instanceof File ? `open(${pythonText(body.name)}, "rb")` : pythonBlock(body));
  const sent = type ? `content=body, headers={"Content-Type": ${pythonText(type)}}` : 'files={"scan": body}';
  return `
import httpx

http = httpx.Client(${listed(key, "timeout=60")})
body = ${given}
print(http.post(${pythonText(address)}, ${sent}).json())
`;
}

export function asPython(request) {
  const { kind, route, body, fields, holdsItems } = request;
  const isText = holdsItems && kind === "typed";
  const suitsClient = (body instanceof File || isText) && !fields && route !== "v2/rerank";
  const program = suitsClient ? withClient(request) : withHttpx(request);
  return hasKey() ? `import os\n${program}` : program.trimStart();
}
