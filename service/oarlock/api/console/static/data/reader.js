// The page's side of worker.js.

let worker;

/** Runs one of the worker's jobs on a Blob. With `cut`, the JSON that it lays out is cut short. */
export function read(job, blob, cut = false) {
  const asked = (worker ??= new Worker(new URL("worker.js", import.meta.url), { type: "module" }));
  const { port1, port2 } = new MessageChannel();
  asked.postMessage({ job, blob, cut }, [port2]);
  return new Promise((resolve, reject) => {
    const failed = () => {
      worker = undefined;
      reject(new Error("The console could not start its reader."));
    };
    asked.addEventListener("error", failed);
    port1.onmessage = ({ data }) => {
      asked.removeEventListener("error", failed);
      port1.close();
      if (data.error) reject(new Error(`The console could not read the body: ${data.error}`));
      else resolve(data);
    };
  });
}
