// Shows an element over the whole window.

import { button, h } from "../dom.js";

/** `width` is the element's own, in pixels. It goes back to its place when the dialog closes. */
export const enlargeButton = (element, width) =>
  button("Enlarge", () => {
    const place = h("div");
    element.replaceWith(place);
    const zoom = button("Zoom in", () => (zoom.textContent = dialog.classList.toggle("zoomed") ? "Zoom out" : "Zoom in"));
    const tools = h("div", { class: "controls" }, zoom, button("Close", () => dialog.close()));
    const onclose = () => {
      place.replaceWith(element);
      dialog.remove();
    };
    const dialog = h("dialog", { class: "enlarged", "aria-label": "Enlarged", onclose }, tools, h("div", {}, element));
    dialog.style.setProperty("--width", `${width}px`);
    document.body.append(dialog);
    dialog.showModal();
  });
