// Bytes, their hashes, and the secure generator. Typed arrays are little-endian, like the protocol.

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */
/** @typedef {ArrayBufferView | number[] | string} Part a list is of bytes, and text is UTF-8 */

/**
 * All of an update's randomness. Each draw names its purpose, so that a test can supply its own.
 * @typedef {object} Draws
 * @property {(purpose: string, count: number) => Bytes} bytes
 * @property {(purpose: string, count: number) => ArrayLike<number>} uniform in [0, 1)
 * @property {() => Promise<CryptoKeyPair>} keyPair for X25519
 */

/** The most that `getRandomValues` gives at once. */
const RANDOM_BYTES = 65536;

/** @type {Draws} */
export const SECURE = {
  bytes(_, count) {
    const bytes = new Uint8Array(count);
    for (let at = 0; at < count; at += RANDOM_BYTES) {
      crypto.getRandomValues(bytes.subarray(at, at + RANDOM_BYTES));
    }
    return bytes;
  },
  uniform(purpose, count) {
    const words = new Uint32Array(SECURE.bytes(purpose, 4 * count).buffer);
    return new Float64Array(words).map((word) => word / 2 ** 32);
  },
  keyPair: () =>
    /** @type {Promise<CryptoKeyPair>} */ (
      crypto.subtle.generateKey("X25519", false, ["deriveBits"])
    ),
};

/** @param {Part} part */
function bytesOf(part) {
  if (typeof part === "string") return new TextEncoder().encode(part);
  if (Array.isArray(part)) return part;
  return new Uint8Array(part.buffer, part.byteOffset, part.byteLength);
}

/** @param {Part[]} parts */
export function joined(...parts) {
  const pieces = parts.map(bytesOf);
  const all = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  let at = 0;
  for (const piece of pieces) {
    all.set(piece, at);
    at += piece.length;
  }
  return all;
}

/** @param {number[]} numbers */
export const uint64 = (...numbers) => BigUint64Array.from(numbers, BigInt);

/** @param {Uint8Array} bytes */
export const toHex = (bytes) =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

/**
 * Null unless the text spells exactly `size` bytes. Spaces between them are passed over.
 * @param {unknown} text
 * @param {number} size
 */
export function fromHex(text, size) {
  const pairs = String(text).match(/\S\S?/g) ?? [];
  if (pairs.length !== size || !pairs.every((pair) => /[\da-f]{2}/i.test(pair))) return null;
  return Uint8Array.from(pairs, (pair) => parseInt(pair, 16));
}

/** @param {Part[]} parts */
export const sha256 = async (...parts) =>
  new Uint8Array(await crypto.subtle.digest("SHA-256", joined(...parts)));

/**
 * @param {Uint8Array} secret
 * @param {Part[]} parts
 */
export async function hmac(secret, ...parts) {
  const kind = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", joined(secret), kind, false, ["sign"]);
  return new Uint8Array(await crypto.subtle.sign("HMAC", key, joined(...parts)));
}
