// Starts Swagger UI on this server's OpenAPI document.

import { call, json, setKey, storedKey, url } from "./api.js";

/** Its examples name the models that the key may use, and none without a key that the server needs. */
async function fetchSpec() {
  const spec = await json(await call("openapi.json"));
  // Only the browser knows the prefix that a proxy has stripped.
  return { ...spec, servers: [{ url: url("").replace(/\/$/, "") }] };
}

const followingTheKey = (system) => {
  const then = (keyOf) => (action) => (payload) => {
    action(payload);
    if (keyOf(payload) === storedKey()) return;
    setKey(keyOf(payload));
    fetchSpec().then((spec) => system.specActions.updateSpec(JSON.stringify(spec)), reportError);
  };
  const wrapActions = { authorize: then(({ key }) => key.value.trim()), logout: then(() => null) };
  return { statePlugins: { auth: { wrapActions } } };
};

try {
  const page = window.SwaggerUIBundle({
    spec: await fetchSpec(),
    dom_id: "#reference",
    validatorUrl: null,
    deepLinking: true,
    plugins: [followingTheKey],
    onComplete: () => storedKey() && page.preauthorizeApiKey("key", storedKey()),
  });
} catch (error) {
  document.getElementById("reference").textContent = `Cannot load openapi.json. ${error.message}`;
}
