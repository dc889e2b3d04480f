// The form that asks for the API key.

import { hasKey, setKey } from "./api.js";
import { byId } from "./dom.js";

/** Call it when the server has answered 401. It resolves once there is another key to try. */
export function askForKey() {
  const form = byId("key-prompt");
  const field = byId("key");
  byId("key-refused").hidden = !hasKey();
  setKey(null);
  form.hidden = false;
  field.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      if (!field.value.trim()) return;
      setKey(field.value.trim());
      form.reset();
      resolve();
    };
  });
}
