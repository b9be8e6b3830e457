// Where an update is computed: in a page, always in a Worker, which lives only while it is needed.
import { DataError, ProtocolError, ServiceError, SettingsError, UpgradeError } from "../errors.js";

/** @typedef {import("./compute.js").Job} Job */
/** @typedef {{id: string, body: Uint8Array<ArrayBuffer>}} Update */

/** For the worker to load, and then for each update. */
const PATIENCE_SECONDS = 60;
const IDLE_SECONDS = 10;
const ERRORS = [DataError, ProtocolError, ServiceError, SettingsError, UpgradeError];
const SCRIPT = new URL("./worker.js", import.meta.url);

/**
 * The worker of the last job, in case another follows.
 * @type {{worker: Worker, address: string, timer: number} | undefined}
 */
let idle;
/** @type {{createScriptURL(url: string): string} | undefined} */
let policy;

/**
 * It changes nothing, so after any error the same job can be tried again.
 * @param {Job} job
 * @param {{worker?: string | URL | null}} [options] `worker` is a file of the page's own origin
 *   that imports worker.js, for a Content-Security-Policy that allows no `blob:` worker.
 * @returns {Promise<Update>}
 */
export async function computeUpdate(job, options = {}) {
  if (!globalThis.crypto?.subtle) {
    throw new ServiceError(
      "an update needs WebCrypto, which only a secure context has: serve the page over https",
    );
  }
  if (typeof document === "undefined") return (await import("./compute.js")).compute(job);

  const address = `${options.worker ?? ""}`;
  const worker = takeIdle(address) ?? (await started(address));
  const { update, error } = await answerOf(worker, job).catch((cause) => {
    throw failure(`stopped: ${cause.message}`);
  });
  takeIdle();
  idle = { worker, address, timer: setTimeout(() => takeIdle(), 1000 * IDLE_SECONDS) };
  if (update) return update;
  const Kind = ERRORS.find(({ name }) => name === error.name);
  throw Kind ? new Kind(error.message) : failure(`failed: ${error.name}: ${error.message}`);
}

/** @param {string} what */
const failure = (what) => new ServiceError(`the training worker ${what}`);

/**
 * The idle worker, if it was started from this address. Any other is ended.
 * @param {string} [address]
 */
function takeIdle(address) {
  const last = idle;
  idle = undefined;
  clearTimeout(last?.timer);
  if (last?.address === address) return last?.worker;
  last?.worker.terminate();
}

/**
 * A page cannot start a script of another origin as a worker, but a blob can import one. A blob
 * serves on the page's own origin too: the request for a worker's file would name the page in its
 * Referer. The import is dynamic, since `worker-src` would have to list a static one's host.
 * @param {string} address of the publisher's file, or empty
 */
async function started(address) {
  const source = [`import(${JSON.stringify(SCRIPT)}).catch(reportError);`];
  const url = address || URL.createObjectURL(new Blob(source, { type: "text/javascript" }));
  try {
    const worker = new Worker(trusted(url), { type: "module", credentials: "omit", name: "dares" });
    await answerOf(worker);
    return worker;
  } catch (cause) {
    const advice = address
      ? `${address} must be a script of the page's origin that imports ${SCRIPT}, and a ` +
        "Content-Security-Policy must allow worker-src 'self'"
      : `${SCRIPT} must be within reach, and a Content-Security-Policy must allow its host in ` +
        "script-src, and blob: in worker-src unless the option worker is set";
    const { message } = /** @type {Error} */ (cause);
    throw failure(`cannot start (${message}): ${advice}; trusted-types, if set, must list dares`);
  } finally {
    if (!address) URL.revokeObjectURL(url);
  }
}

/** @param {string} url */
function trusted(url) {
  try {
    // @ts-expect-error TypeScript does not know Trusted Types.
    policy ??= trustedTypes.createPolicy("dares", { createScriptURL: String });
  } catch {
    // The browser has none, or the page allows no policy of this name and may not need one.
  }
  return policy?.createScriptURL(url) ?? url;
}

/**
 * The worker's next message. One that gives none is ended.
 * @param {Worker} worker
 * @param {Job} [job]
 * @returns {Promise<{update?: Update, error: {name: string, message: string}}>}
 */
async function answerOf(worker, job) {
  let timer;
  try {
    return await new Promise((resolve, reject) => {
      const silence = new Error(`it gave no answer in ${PATIENCE_SECONDS} seconds`);
      timer = setTimeout(reject, 1000 * PATIENCE_SECONDS, silence);
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = (event) => {
        // Otherwise it would reach the page's own error handlers too.
        event.preventDefault();
        reject(new Error(event.message ?? "its script was blocked, or did not load"));
      };
      if (job) worker.postMessage(job);
    });
  } catch (error) {
    worker.terminate();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
