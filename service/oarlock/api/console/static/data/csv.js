// Splits CSV into cells, to show them beside their answers. The server is the judge of the file.

const DELIMITERS = [",", "\t", ";"];

/** The first `most` rows that are not blank, and `count`, how many there are. */
export function readCsv(text, most) {
  const firstLine = /.+/.exec(text.replace(/"[^"]*"/g, "x"))?.[0] ?? "";
  const [delimiter] = [...DELIMITERS].sort((a, b) => firstLine.split(b).length - firstLine.split(a).length);
  const cells = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^${delimiter}\\r\\n]*))(${delimiter}|\\r\\n?|\\n|$)`, "gy");
  const rows = [];
  let [row, count] = [[], 0];
  for (const [, quoted, plain, end] of text.trimEnd().matchAll(cells)) {
    row.push(quoted?.replaceAll('""', '"') ?? plain);
    if (end === delimiter) continue;
    if (row.some((cell) => cell.trim()) && count++ < most) rows.push(row);
    row = [];
    if (!end) break;
  }
  return { rows, count };
}
