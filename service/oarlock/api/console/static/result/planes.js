// Sees a tensor of any rank as samples, each with channels of height by width.

import { sizeOf } from "../data/elements.js";

const SMALLEST_PICTURE = 8;

const isColourCount = (size) => size === 1 || size === 3;

/** A guess, which the user can overrule. */
function looksChannelsLast(shape) {
  if (shape.length < 4) return shape.length === 3 && shape[2] === 3 && shape[0] > 3 && shape[1] > 3;
  const [first, middle, last] = shape.slice(-3);
  return !isColourCount(first) && (last <= 4 || (first === middle && middle !== last));
}

export class Planes {
  constructor({ shape, values }, channelsLast = looksChannelsLast(shape)) {
    this.values = values;
    this.rank = shape.length;
    this.channelsLast = channelsLast && shape.length >= 3;
    this.hasChannels = this.channelsLast || shape.length >= 4;
    const inner = this.hasChannels ? shape.slice(-3) : [1, ...[1, 1, ...shape].slice(-2)];
    [this.channels, this.height, this.width] = this.channelsLast ? [inner[2], inner[0], inner[1]] : inner;
    this.leading = shape.slice(0, this.hasChannels ? -3 : -2);
    this.samples = sizeOf(this.leading);
  }

  /** A function from a row and a column to the element there. */
  plane(sample, channel) {
    const { values, width, height, channels } = this;
    const step = this.channelsLast ? channels : 1;
    const start = sample * channels * height * width + channel * (this.channelsLast ? 1 : height * width);
    return (y, x) => values[start + (y * width + x) * step];
  }

  /** The least and greatest finite values in these planes. */
  range(planes) {
    let [low, high] = [Infinity, -Infinity];
    for (const at of planes) {
      for (let y = 0; y < this.height; y++) {
        for (let x = 0; x < this.width; x++) {
          const value = at(y, x);
          if (value < low && value > -Infinity) low = value;
          if (value > high && value < Infinity) high = value;
        }
      }
    }
    return low <= high ? [low, high] : [0, 0];
  }

  /** As NumPy writes it. */
  index(sample, channel, y = ":", x = ":") {
    const leading = this.leading.map((size, axis) => Math.floor(sample / sizeOf(this.leading.slice(axis + 1))) % size);
    const inner = !this.hasChannels ? [y, x] : this.channelsLast ? [y, x, channel] : [channel, y, x];
    return `[${[...leading, ...inner].slice(-this.rank).join(", ")}]`;
  }

  get isPicture() {
    return isColourCount(this.channels) && Math.min(this.height, this.width) >= SMALLEST_PICTURE;
  }
}
