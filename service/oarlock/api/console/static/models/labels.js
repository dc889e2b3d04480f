// How states and back ends are written.

import { h } from "../dom.js";

const BACKENDS = { paddle: "Paddle", onnx: "ONNX", pipeline: "Pipeline" };

export const backendName = (backend) => BACKENDS[backend] ?? backend;

export const stateBadge = (state) => h("span", { class: `state ${state}` }, state);
