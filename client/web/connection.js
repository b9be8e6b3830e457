// Requests to the server: keyed, anonymous, bounded in size, and retried with jittered back-off.

import { BusyError, DaresError, ProtocolError, ServiceError, SettingsError } from "./errors.js";

/**
 * @typedef {{status: number, headers: Headers, body: Uint8Array}} Reply
 *
 * @typedef {object} Sending
 * @property {number[]} [accept] Statuses that are answers, and not failures.
 * @property {number} [limit] Bounds the reply's body, once it is decompressed.
 * @property {number} [wait] Seconds that the server may hold its answer.
 * @property {Record<string, string>} [headers]
 * @property {Uint8Array<ArrayBuffer>} [body]
 * @property {(send: () => Promise<Reply>) => Promise<Reply>} [eachTry] Wraps every attempt.
 */

const ATTEMPTS = 3;
const RETRIED = [408, 429, 502, 503, 504];
// Times are in milliseconds. A server that asks for a longer pause is left alone until then.
const FIRST_PAUSE = 100;
const LONGEST_PAUSE = 2000;
const LONGEST_RETRY_AFTER = 3600e3;
const TIMEOUT = 15e3;
/** What a page's requests may carry in all if they are to outlive it. */
const KEEPALIVE_BYTES = 65536;
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @type {(reply: Reply, what: string) => any} */
export function jsonOf(reply, what) {
  try {
    return JSON.parse(new TextDecoder().decode(reply.body));
  } catch {
    throw new ProtocolError(`${what} is not JSON`);
  }
}

/**
 * Why the request was refused, as one line.
 * @param {Reply} reply
 */
export function detailOf(reply) {
  try {
    return jsonOf(reply, "").detail.replace(/\s+/g, " ").slice(0, 300);
  } catch {
    return "not an answer of dares";
  }
}

/** @type {(server: string, allowHttp?: boolean) => string} */
export function addressOf(server, allowHttp) {
  const url = URL.canParse(server) && new URL(server);
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new SettingsError(`the server's address looks like https://host:port, not ${server}`);
  }
  if (url.protocol === "http:" && !LOOPBACK.test(url.hostname) && !allowHttp) {
    throw new SettingsError(`${server} is plain HTTP to another host: use https, or allowHttp`);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

export class Connection {
  /** The server's time in its latest answer, in seconds; NaN if that did not tell. */
  date = NaN;
  #key;
  #fetch;
  #device;

  /**
   * @param {string} url
   * @param {{key?: string, fetch?: typeof fetch}} options
   * @param {import("./storage/device.js").Device} device Remembers a pause for later pages.
   */
  constructor(url, options, device) {
    this.url = url;
    this.#key = options.key && { Authorization: `Bearer ${options.key}` };
    this.#fetch = options.fetch;
    this.#device = device;
  }

  /**
   * Every request of the protocol is idempotent, so any may be repeated.
   * @type {(path: string, sending?: Sending) => Promise<Reply>}
   */
  async request(path, sending = {}) {
    const { accept = [200], eachTry = (send) => send() } = sending;
    /** @type {unknown} */
    let failure = new BusyError("the server asked for a pause");
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const pause = (this.#device.facts.notBefore ?? 0) - Date.now();
      // A longer one is from a clock that has since been set back.
      const asked = pause > 0 && pause <= LONGEST_RETRY_AFTER ? pause : 0;
      if (asked > LONGEST_PAUSE) break;
      if (asked || attempt) await sleep(asked + FIRST_PAUSE * 2 ** attempt * Math.random());
      let reply;
      try {
        reply = await eachTry(() => this.#once(path, sending, attempt));
      } catch (cause) {
        if (cause instanceof DaresError) throw cause;
        failure = new ServiceError(`cannot reach the server at ${this.url}: ${cause}`, { cause });
        continue;
      }
      const { status, headers } = reply;
      const date = Date.parse(`${headers.get("Date")}`);
      this.date = headers.has("X-Dares-Doubtful-Date") ? NaN : date / 1000;
      if (accept.includes(status)) return reply;
      const Failure = status === 429 ? BusyError : ServiceError;
      // A browser hides a redirect's status.
      failure = new Failure(`the server answered ${status || "a redirect"}: ${detailOf(reply)}`);
      if (!RETRIED.includes(status)) break;
      const after = headers.get("Retry-After") ?? "";
      const wanted = /^\d+$/.test(after) ? 1000 * +after : Date.parse(after) - (date || Date.now());
      const notBefore = Date.now() + Math.min(wanted, LONGEST_RETRY_AFTER);
      if (!wanted) continue;
      await this.#device.save(({ facts }) => (facts.notBefore = notBefore));
      await this.#device.load();
    }
    throw failure;
  }

  /** @type {(path: string, sending: Sending, attempt: number) => Promise<Reply>} */
  async #once(path, { limit = 2 ** 20, wait = 0, headers, body }, attempt) {
    const stop = new AbortController();
    const giveUp = () => stop.abort(new ServiceError(`the server at ${this.url} does not answer`));
    let timer = setTimeout(giveUp, TIMEOUT + 1000 * wait);
    try {
      const response = await (this.#fetch ?? fetch)(this.url + path, {
        method: body ? "POST" : "GET",
        headers: { ...this.#key, ...headers },
        body,
        credentials: "omit",
        referrerPolicy: "no-referrer",
        redirect: "manual",
        // A browser's cache would spare a preflight, but let the server plant an ETag of its own.
        cache: "no-store",
        // The page's other requests share the allowance, so a retry does without.
        keepalive: !!body && body.length <= KEEPALIVE_BYTES && !attempt,
        signal: stop.signal,
      });
      const reader = response.body?.getReader();
      const chunks = [];
      let size = 0;
      for (let chunk; (chunk = (await reader?.read())?.value); chunks.push(chunk)) {
        if ((size += chunk.length) > limit) {
          stop.abort();
          throw new ServiceError(`the server sent more than the ${limit} bytes allowed`);
        }
        clearTimeout(timer);
        timer = setTimeout(giveUp, TIMEOUT);
      }
      const whole = new Uint8Array(size);
      for (const chunk of chunks.reverse()) whole.set(chunk, (size -= chunk.length));
      return { status: response.status, headers: response.headers, body: whole };
    } finally {
      clearTimeout(timer);
    }
  }
}
