// How states, back ends and versions are written.

import { h } from "../dom.js";
import { linkTo } from "./versions.js";

const BACKENDS = { paddle: "Paddle", onnx: "ONNX", pipeline: "Pipeline" };

export const backendName = (backend) => BACKENDS[backend] ?? backend;

export const versionLink = (name, version) => h("a", { href: linkTo(name, version) }, `version ${version}`);

export const stateBadge = (state) => h("span", { class: `state ${state}` }, state);
