// An output as a picture, beside the picture that went in.

import { button, h, loadImage } from "../dom.js";
import * as format from "../format.js";
import { NOT_FINITE, paint } from "./canvas.js";
import { planeView } from "./controls.js";
import { enlargeButton } from "./enlarge.js";
import { download } from "./json.js";
import { Planes } from "./planes.js";

const LONGEST_SIDE = 2048;
const SMALL_SIDE = 256; // Enlarged without smoothing, which would flatter the input.

/** The values for black and white. A model's pixels overshoot their range a little. */
function levels(low, high) {
  if (low >= -0.5 && high <= 1.5) return [0, 1];
  return low >= -32 && high > 32 && high <= 288 ? [0, 255] : [low, high];
}

/** A canvas or a picture at its own size, as a PNG file. */
async function fileOf(picture) {
  const bitmap = await createImageBitmap(picture);
  const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  return canvas.convertToBlob();
}

function figure(picture, title, width, height, note) {
  picture.classList.toggle("small", Math.max(width, height) <= SMALL_SIDE);
  const caption = h("figcaption", {}, h("strong", {}, title), ` ${width} × ${height}`, h("br"), note);
  const save = () => fileOf(picture).then((file) => download(file, `${title.toLowerCase()}.png`));
  const tools = h("div", { class: "controls tools" }, enlargeButton(picture, width), title !== "Before" && button("Download", save));
  return h("figure", {}, picture, caption, tools);
}

function shrunk({ height, width }) {
  const factor = Math.min(1, LONGEST_SIDE / Math.max(height, width));
  return [Math.ceil(height * factor), Math.ceil(width * factor)];
}

function tensorFigure(title, planes, sample, channel) {
  const channels = (planes.channels === 3 ? [0, 1, 2] : [channel]).map((index) => planes.plane(sample, index));
  const [black, white] = levels(...planes.range(channels).map(Number));
  const gain = 255 / (white - black || 1);
  const canvas = paint(planes, shrunk(planes), title, (y, x) => {
    const [red, green = red, blue = red] = channels.map((at) => (Number(at(y, x)) - black) * gain);
    return Number.isFinite(red + green + blue) ? [red, green, blue, 255] : NOT_FINITE;
  });
  const note = `${format.element(black)} is black, ${format.element(white)} is white`;
  return figure(canvas, title, planes.width, planes.height, note);
}

function before({ image, inputs }, sample) {
  if (image) return figure(image.cloneNode(), "Before", image.naturalWidth, image.naturalHeight, "the file as sent");
  const drawable = inputs.filter((input) => input.values && input.dtype !== "string").map((input) => new Planes(input));
  const planes = drawable.find((input) => input.isPicture && sample < input.samples);
  return planes && tensorFigure("Before", planes, sample, 0);
}

function hasColour(image) {
  const SIDE = 32;
  const context = new OffscreenCanvas(SIDE, SIDE).getContext("2d");
  context.drawImage(image, 0, 0, SIDE, SIDE);
  const { data } = context.getImageData(0, 0, SIDE, SIDE);
  return data.some((value, at) => at % 4 < 2 && Math.abs(value - data[at + 1]) > 8);
}

function whyGrey({ image, model }) {
  const isGrey = ({ shape }) => shape?.length === 4 && (shape[1] === 1 || shape[3] === 1);
  if (!image || !model.inputs.every(isGrey) || !hasColour(image)) return null;
  const why = "The result has no colour because this model takes one channel, so the server turned the photo grey.";
  return h("p", { class: "hint" }, why);
}

export function pictureView(tensor, sent) {
  function draw(planes, sample, channel) {
    const first = before(sent, sample);
    return h("div", { class: "pictures" }, first, tensorFigure(first ? "After" : "Output", planes, sample, channel));
  }
  return [planeView(tensor, sent.picks, draw, (planes) => planes.channels !== 3), whyGrey(sent)];
}

/** For a reply that is a PNG file. */
export async function pictureFileView(sent) {
  const image = await loadImage(sent.body, "After");
  const after = figure(image, "After", image.naturalWidth, image.naturalHeight, "as the server's PNG");
  return h("div", { class: "stage" }, h("div", { class: "pictures" }, before(sent, 0), after), whyGrey(sent));
}
