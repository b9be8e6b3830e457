// An update on the wire: one episode's gradient and counters, and nothing about its owner.
import { joined, sha256, toHex, uint64 } from "./bytes.js";
import { claimOf, sealerFor } from "./envelope.js";
import { LONGEST } from "./payload.js";
import { RAND_BYTES, shard } from "./pine.js";
import { countersIn, lengthTable, trialArms } from "./terms.js";

/** @typedef {import("./terms.js").Terms} Terms */
/** @typedef {ReturnType<typeof import("./payload.js").payloadOf>} Payload */
/** @typedef {Record<string, [string, Uint8Array | Int32Array | Float32Array]>} Tensors */

const ID_BYTES = 16;
const SEED_BYTES = 32;
const ARM_BYTES = 32;

/**
 * For the gradient, the cells and the counters together.
 * @param {number} numbers
 * @returns {import("./pine.js").Pine}
 */
export const pineFor = (numbers) => ({
  bound: LONGEST,
  chunk: 57,
  normChunk: lengthTable(numbers).chunk,
  proofs: 4,
  normProofs: 2,
  checks: 100,
  successes: 100,
});

/**
 * A function that makes the file of one update. Whatever this device lacks for that fails here,
 * before any work has gone into a gradient.
 * @param {{card: {terms: Terms}, version: number, step: number, digest: string}} model
 * @param {import("./envelope.js").Attempt} attempt
 * @param {import("./bytes.js").Draws} draws
 * @returns {Promise<(payload: Payload) => Promise<{id: string, body: Uint8Array<ArrayBuffer>}>>}
 */
export async function writerFor(model, attempt, draws) {
  const { terms } = model.card;
  const digest = await digestOf(terms);
  const nonce = draws.bytes("id", ID_BYTES);
  const id = toHex(nonce);
  const label = {
    id,
    step: `${model.step}`,
    terms: toHex(await sha256(digest, [Number(terms.masked)])).slice(0, 16),
    version: `${model.version}`,
  };
  if (!terms.masked) {
    return async ({ gradient, counters }) => ({
      id,
      body: packed(label, {
        gradient: ["F32", gradient],
        counters: ["I32", counters],
        envelope: ["U8", joined()],
      }),
    });
  }
  const seal = await sealerFor(attempt.keyholder, draws);
  const claim = await claimOf(attempt, model, digest);
  return async ({ gradient, counters }) => {
    const numbers = new Int32Array(joined(gradient, counters).buffer);
    const rand = draws.bytes("seeds", RAND_BYTES);
    const shares = await shard(pineFor(numbers.length), numbers, nonce, rand);
    const { leader, helper } = shares;
    const text = joined(helper.subarray(0, SEED_BYTES), claim, helper.subarray(SEED_BYTES));
    const body = packed(label, {
      counters: ["U32", new Int32Array(leader.buffer, gradient.byteLength, counters.length)],
      gradient: ["U32", new Int32Array(leader.buffer, 0, gradient.length)],
      envelope: ["U8", await seal(text, id, shares.public)],
      proof: ["U8", joined(leader.subarray(numbers.byteLength), shares.public)],
    });
    return { id, body };
  };
}

/**
 * Sealed into each envelope, so that the keyholder unmasks on these terms or none.
 * @param {Terms} terms
 */
function digestOf(terms) {
  const { budget, shares = {} } = terms;
  return sha256(
    uint64(terms.batch_size, terms.size, countersIn(terms), terms.counter_norm, terms.lifetime),
    uint64(budget?.contributions ?? 0),
    Float64Array.of(terms.clip ?? 0, terms.noise ?? 0, budget?.epsilon ?? 0, budget?.delta ?? 0),
    terms.proof_version ? uint64(terms.proof_version) : [],
    ...trialArms(terms).flatMap((arm) => [
      arm.padEnd(ARM_BYTES, "\0"),
      Float64Array.of(shares[arm]),
    ]),
  );
}

/**
 * As safetensors, with the same bytes as Python's: an update should not tell which client made it.
 * @param {Record<string, string>} metadata
 * @param {Tensors} tensors in the order of their data
 */
function packed(metadata, tensors) {
  let end = 0;
  const entries = Object.entries(tensors).map(([name, [dtype, { length, byteLength }]]) => [
    name,
    { data_offsets: [end, (end += byteLength)], dtype, shape: [length] },
  ]);
  entries.sort(([left], [right]) => (left < right ? -1 : 1));
  const text = JSON.stringify({ __metadata__: metadata, ...Object.fromEntries(entries) });
  const header = text.padEnd(8 * Math.ceil(text.length / 8));
  return joined(uint64(header.length), header, ...Object.values(tensors).map(([, data]) => data));
}
