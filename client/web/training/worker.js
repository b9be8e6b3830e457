// The training worker: it answers each job of trainer.js with an update, or with what went wrong.
import { compute } from "./compute.js";

self.onmessage = async ({ data: job }) => {
  try {
    const update = await compute(job);
    self.postMessage({ update }, { transfer: [update.body.buffer] });
  } catch (error) {
    // A copy of an error would lose its class.
    const { name, message } = /** @type {Error} */ (error);
    self.postMessage({ error: { name, message } });
  }
};
self.postMessage("ready");
