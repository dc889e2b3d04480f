// Builds elements. Strings only ever become text nodes or attribute values, never markup.

export const byId = (id) => document.getElementById(id);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces the children. Lists are flattened, and false, null and undefined are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

export const callout = (tone, title, text) =>
  h("div", { class: `callout ${tone}` }, h("strong", {}, title), text && h("p", {}, text));

/** Rejects for a file that the browser cannot show. A data URL needs no revoking, as a blob's URL would. */
export function loadImage(file, alt) {
  return new Promise((resolve, reject) => {
    const onerror = () => reject(new Error("The browser cannot show this picture."));
    const image = h("img", { alt, onload: () => resolve(image), onerror });
    const reader = Object.assign(new FileReader(), { onload: () => (image.src = reader.result), onerror });
    reader.readAsDataURL(file);
  });
}

/** Skips a call whose arguments equal the last one's, so that polling disturbs neither focus nor selection. */
export function whenChanged(render) {
  let last;
  return (...values) => {
    const now = JSON.stringify(values);
    if (now !== last) render(...values);
    last = now;
  };
}
