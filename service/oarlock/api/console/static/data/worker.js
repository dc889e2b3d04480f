// Reads bodies off the page's thread, where a large body would freeze it.

import { parseExactly, readTensor } from "./json_tensors.js";
import { readNpy } from "./npy.js";
import { outline } from "./outline.js";

/** The page gets no more rows or results than this, whatever the size of a table. */
const MOST_ITEMS = 1000;

const tensorsIn = (nodes) => Object.entries(nodes).map(([name, node]) => readTensor(name, node));

const JOBS = {
  async outline(blob, cut) {
    return { text: outline(await blob.text(), cut) };
  },
  async inputs(blob) {
    const request = parseExactly(await blob.text());
    return { tensors: tensorsIn(request.inputs ?? { input: request.input }) };
  },
  async reply(blob, cut) {
    const text = await blob.text();
    const { model, version, outputs = {}, results } = parseExactly(text);
    const answers = results && { results: results.slice(0, MOST_ITEMS), count: results.length };
    return { model, version, text: outline(text, cut), tensors: tensorsIn(outputs), ...answers };
  },
  async npy(blob) {
    return { tensors: [readNpy(await blob.arrayBuffer())] };
  },
};

onmessage = async ({ data: { job, blob, cut }, ports: [asker] }) => {
  try {
    const result = await JOBS[job](blob, cut);
    asker.postMessage(result, (result.tensors ?? []).flatMap(({ values }) => values?.buffer ?? []));
  } catch (error) {
    asker.postMessage({ error: error.message });
  }
};
