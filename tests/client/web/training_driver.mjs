// Each line of input names one of these calls and its arguments. Bytes travel as {"hex": "..."}.
import { createInterface } from "node:readline";
import { DaresError } from "../../../client/web/errors.js";
import { emptyView, withChange, withModel } from "../../../client/web/model/view.js";
import { SECURE } from "../../../client/web/training/bytes.js";
import { gradientOf } from "../../../client/web/training/loss.js";
import { payloadOf } from "../../../client/web/training/payload.js";
import { shard } from "../../../client/web/training/pine.js";
import * as terms from "../../../client/web/training/terms.js";
import { computeUpdate } from "../../../client/web/training/trainer.js";
import { pineFor, writerFor } from "../../../client/web/training/update.js";

/** The draws that are given by their purpose, and secure ones for the rest. */
function drawsOf(given = {}) {
  const supplied = (kind) => (purpose, count) => {
    if (!given[purpose]) return SECURE[kind](purpose, count);
    if (given[purpose].length < count) throw new Error(`too few draws for ${purpose}`);
    return given[purpose].slice(0, count);
  };
  const keyPair = async () => {
    const [d, x] = given.keyPair.map((key) => Buffer.from(key).toString("base64url"));
    const key = (jwk, uses) =>
      crypto.subtle.importKey("jwk", { kty: "OKP", crv: "X25519", ...jwk }, "X25519", true, uses);
    return { privateKey: await key({ d, x }, ["deriveBits"]), publicKey: await key({ x }, []) };
  };
  return {
    bytes: supplied("bytes"),
    uniform: supplied("uniform"),
    keyPair: given.keyPair ? keyPair : SECURE.keyPair,
  };
}

let view;

const calls = {
  ...terms,
  pineFor,
  shard: (pine, numbers, nonce, rand) => shard(pine, Int32Array.from(numbers), nonce, rand),

  payloads(agreed, { gradient, clicks, counters }, count, given) {
    const found = { gradient: gradient.map(Number), clicks: clicks.map(BigInt), counters };
    return Array.from({ length: count }, () => payloadOf(agreed, found, drawsOf(given)));
  },

  async update(model, attempt, found, given) {
    const write = await writerFor(model, attempt, drawsOf(given));
    const [payload] = calls.payloads(model.card.terms, found, 1, given);
    return { ...(await write(payload)), ...payload };
  },

  async load(model, changes) {
    view = await withModel(emptyView(), model);
    for (const change of changes) view = await withChange(view, change);
    view = structuredClone(view);
  },

  gradients: (episode, count, given) =>
    Array.from({ length: count }, () => {
      const { gradient, counts } = gradientOf(view, episode, drawsOf(given));
      return { gradient: new Uint8Array(gradient.buffer), counts };
    }),

  computeUpdate: (job) => computeUpdate({ view, ...job }),
};

const decoded = (_, value) =>
  typeof value?.hex === "string" ? new Uint8Array(Buffer.from(value.hex, "hex")) : value;

function encoded(_, value) {
  if (value instanceof Uint8Array) return { hex: Buffer.from(value).toString("hex") };
  return ArrayBuffer.isView(value) ? [...value] : value;
}

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...given] = JSON.parse(line, decoded);
  try {
    console.log(JSON.stringify({ result: await calls[name](...given) }, encoded));
  } catch (error) {
    const message = error instanceof DaresError ? error.message : error.stack;
    console.log(JSON.stringify({ error: error.name, message }));
  }
}
