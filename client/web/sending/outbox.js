// An update's way from the outbox: uploaded, and settled.
//
// Any tab may take any step, or vanish in the middle of one, so each change is conditional on what
// its transaction reads.

import { TOLERANCE } from "../clock.js";
import { detailOf, jsonOf, sleep } from "../connection.js";
import { BusyError, ProtocolError, ServiceError, SettingsError } from "../errors.js";
import { outboxOf } from "./episodes.js";
import {
  UNKNOWN_DEVICE,
  accountOf,
  outcome,
  recentUploads,
  savesData,
  withinLimit,
} from "./rules.js";

/**
 * @import {Connection, Reply} from "../connection.js"
 * @import {Device, Records} from "../storage/device.js"
 * @import {Episode, Outbox, Outgoing} from "./episodes.js"
 * @import {Receipt, State} from "./rules.js"
 *
 * @typedef {[state: State, accepted: number, reason?: string]} Delivery
 *
 * @typedef {object} Parts
 * @property {Device} device
 * @property {Connection} server
 * @property {import("../storage/mirror.js").Mirror} mirror
 * @property {import("../checks.js").Settings} options
 */

const MAX_WAIT = 30;
const MAX_DISCARDS = 100;
/** Milliseconds for which an upload is left to the tab that began it. A repeat does no harm. */
const HEAD_START = 5000;
const NOT_CONNECTED = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "ENETUNREACH"];

/** Another tab has taken the update over, settled it or withdrawn it. */
class OvertakenError extends ServiceError {}

/** @param {Device} device */
export const outgoingOf = async (device) => outboxOf(await device.read(["outbox"])).outgoing;

/**
 * The stored episode, unless that pass of it is over.
 * @type {(outbox: Outbox, id: number, passes: number) => Episode | undefined}
 */
export const atPass = ({ episodes }, id, passes) =>
  episodes.find((each) => each.id === id && each.passes === passes);

/**
 * Count one pass as done. Gives 0 if another tab already has.
 * @type {(outbox: Outbox, pass: {episode: number, passes: number}, most?: number) => number}
 */
export function advance(outbox, { episode, passes }, most = 1) {
  const done = atPass(outbox, episode, passes);
  if (!done) return 0;
  Object.assign(done, { passes: passes + 1, expires: undefined, live: false });
  if (done.passes >= most) outbox.episodes = outbox.episodes.filter((each) => each !== done);
  return 1;
}

/** @type {(outbox: Outbox, reason: string) => void} */
export function noteDiscard(outbox, reason) {
  outbox.discarded = [...(outbox.discarded ?? []), reason].slice(-MAX_DISCARDS);
}

/**
 * Upload the newest update, or ask after the oldest.
 * @param {Parts} parts
 * @param {number} seconds To wait for its batch.
 * @returns {Promise<Delivery>}
 */
export async function deliver(parts, seconds) {
  const { device, server } = parts;
  const wait = Math.min(seconds, MAX_WAIT);
  for (;;) {
    const records = await device.read(["outbox", "upload"]);
    const { outgoing } = outboxOf(records);
    const update = outgoing.find((each) => each.unsent) ?? outgoing[0];
    if (!update) return ["empty", 0];
    // A page that was left never saw its receipt, and asking for that spares the upload.
    if (!update.unsent || update.tried) {
      const path = `/v1/updates/${update.id}${waiting(wait)}`;
      const reply = await server.request(path, { accept: [200, 202, 404], wait });
      if (!update.unsent || reply.status !== 404) return settled(parts, update, reply);
    }
    if (savesData()) throw new BusyError("the reader saves data");
    try {
      const reply = await server.request(`/v1/updates${waiting(wait)}`, {
        accept: [200, 202, 409, 413, 422],
        body: records.upload,
        headers: { "Content-Type": "application/octet-stream" },
        wait,
        eachTry: (send) => counted(parts, update, records.upload.length, send),
      });
      return await settled(parts, update, reply);
    } catch (error) {
      if (!(error instanceof OvertakenError)) throw error;
      await sleep(HEAD_START / 10);
    }
  }
}

/** @param {number} wait */
const waiting = (wait) => (wait ? `?wait=${wait.toFixed(3)}` : "");

/** @type {(records: Records, update: Outgoing) => Outgoing | undefined} */
const storedAs = (records, { id }) => outboxOf(records).outgoing.find((each) => each.id === id);

/**
 * Count one try at an upload against the daily limit, whatever the server makes of it.
 * @param {Parts} parts
 * @param {Outgoing} update
 * @param {number} size
 * @param {() => Promise<Reply>} send
 */
async function counted({ device, options }, update, size, send) {
  const now = options.clock();
  await device.update(["outbox"], (records) => {
    const stored = storedAs(records, update);
    const underWay = Math.abs(Date.now() - (stored?.since ?? 0)) < HEAD_START;
    if (!stored?.unsent || underWay) throw new OvertakenError();
    const account = accountOf(records.facts);
    if (!withinLimit(account.uploads, now, size, options, true)) {
      throw new BusyError("this device has reached its daily limit");
    }
    account.uploads = [...recentUploads(account.uploads, now), [now, size]];
    Object.assign(stored, { tried: true, since: Date.now() });
  });
  /** @param {boolean} left Whether anything may have left the device. */
  const failed = (left) =>
    device.update(["outbox"], (records) => {
      delete storedAs(records, update)?.since;
      const { uploads } = accountOf(records.facts);
      const at = uploads.findIndex(([time, bytes]) => time === now && bytes === size);
      if (!left && at >= 0) uploads.splice(at, 1);
    });
  const offline = globalThis.navigator?.onLine === false;
  const reply = await send().catch(async (error) => {
    await failed(!offline && !NOT_CONNECTED.includes(error?.cause?.code));
    throw error;
  });
  if (reply.status !== 200 && reply.status !== 202) await failed(true);
  return reply;
}

/** @type {(parts: Parts, update: Outgoing, reply: Reply) => Promise<Delivery>} */
async function settled({ device, server, options }, update, reply) {
  const receipt = reply.status < 300 ? receiptOf(reply) : null;
  const [state, charged] = outcome(receipt, !!update.unsent);
  const reason =
    receipt?.state === "discarded" ? `${receipt.reason ?? "unknown"}`.slice(0, 40) : "";
  const { again } = update;
  if (state === "queued" && !update.unsent) return [state, 0];
  const accepted = await device.update(["outbox"], (records) => {
    const [outbox, stored] = [outboxOf(records), storedAs(records, update)];
    if (!stored) return 0;
    if (stored.unsent) records.upload = stored.unsent = undefined;
    if (state !== "queued") {
      outbox.outgoing = outbox.outgoing.filter((each) => each !== stored);
      if (update.budgeted && charged) accountOf(records.facts).contributions++;
      if (reason) noteDiscard(outbox, reason);
      if (again && state === "refused") {
        outbox.episodes = [again, ...outbox.episodes.filter(({ id }) => id !== again.id)];
        again.live &&= !!update.unsent;
      }
    }
    return update.unsent && state !== "refused" ? advance(outbox, update, options.maxPasses) : 0;
  });
  // The same bytes would fail again, so the next sync computes anew.
  if (reply.status === 413) {
    throw new ServiceError(
      "the server, or a proxy before it, answered 413: an update is too large",
    );
  }
  if (reply.status === 422) {
    throw new ServiceError(`the server refused an update: ${detailOf(reply)}`);
  }
  if (UNKNOWN_DEVICE.includes(reason)) {
    throw new SettingsError(`the keyholder discarded an update as ${reason}: check the identity`);
  }
  const now = server.date || options.clock();
  if (reason === "expired" && update.unsent && (again?.expires ?? 0) > now + TOLERANCE) {
    throw new ServiceError("a new update expired: the server's clock or the keyholder's is wrong");
  }
  return [state, accepted, reason];
}

/** @type {(reply: Reply) => Receipt} */
function receiptOf(reply) {
  const receipt = jsonOf(reply, "the server's receipt");
  if (["queued", "applied", "discarded"].includes(receipt?.state)) return receipt;
  throw new ProtocolError("the server's receipt has no state");
}
