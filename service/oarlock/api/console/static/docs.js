// Starts Swagger UI on this server's OpenAPI document.

import { call, json, url } from "./api.js";

try {
  const spec = await json(await call("openapi.json"));
  // Only the browser knows the prefix that a proxy has stripped.
  spec.servers = [{ url: url("").replace(/\/$/, "") }];
  window.SwaggerUIBundle({ spec, dom_id: "#reference", validatorUrl: null, deepLinking: true });
} catch (error) {
  document.getElementById("reference").textContent = `Cannot load openapi.json. ${error.message}`;
}
