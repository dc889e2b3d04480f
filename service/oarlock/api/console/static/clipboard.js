// Copies an element's text.

/** Gives the words that tell the user how it went. */
export async function copyText(element, text = element.textContent) {
  try {
    await navigator.clipboard.writeText(text);
    return "Copied.";
  } catch {
    // A page served over plain HTTP from another machine has no clipboard API.
    getSelection().selectAllChildren(element);
    return document.execCommand("copy") ? "Copied." : "Selected; press Ctrl+C to copy it.";
  }
}
