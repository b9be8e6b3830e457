// The envelope: what a device tells the keyholder, sealed so that the server cannot read it.
//
// The seal is HPKE (RFC 9180) in base mode, with X25519, HKDF-SHA256 and AES-128-GCM.
import { ServiceError, SettingsError } from "../errors.js";
import { fromHex, hmac, joined, sha256, uint64 } from "./bytes.js";

/** @typedef {import("./bytes.js").Bytes} Bytes */
/** @typedef {import("./bytes.js").Part} Part */

/**
 * One device's try at sending one pass of one episode.
 * @typedef {object} Attempt
 * @property {Uint8Array} secret of the device
 * @property {string} name the same for every try, as is `expires`
 * @property {number} expires
 * @property {string | null} [keyholder] its public key
 * @property {string | null} [identity]
 */

const KEM_SUITE = joined("KEM", [0, 32]);
const SUITE = joined("HPKE", [0, 32, 0, 1, 0, 1]);
/** HMAC pads its key with zeros, and WebCrypto refuses an empty one. */
const NO_SALT = new Uint8Array(32);
const KEY_ID_BYTES = 8;
const PSEUDONYM_BYTES = 16;
const SIGNATURE_BYTES = 64;

/**
 * All of a claim but the mask's seed, which goes before it.
 * @param {Attempt} attempt
 * @param {{version: number, digest: string}} model
 * @param {Uint8Array} terms their digest
 */
export async function claimOf({ secret, name, expires, identity }, model, terms) {
  const keyed = async (/** @type {string} */ text) =>
    (await hmac(secret, text)).subarray(0, PSEUDONYM_BYTES);
  const device = identity
    ? fromHex(identity, PSEUDONYM_BYTES + SIGNATURE_BYTES)
    : joined(await keyed("pseudonym"), new Uint8Array(SIGNATURE_BYTES));
  if (!device) {
    throw new SettingsError("an identity is the token that `dares identity issue` prints");
  }
  return joined(
    device.subarray(0, PSEUDONYM_BYTES),
    await keyed(`episode ${name}`),
    uint64(expires, model.version),
    /** @type {Uint8Array} */ (fromHex(model.digest, 32)),
    terms,
    device.subarray(PSEUDONYM_BYTES),
  );
}

/**
 * Agree on a secret with the keyholder. The result seals one envelope, which opens only beside the
 * same update's id and public share.
 * @param {Attempt["keyholder"]} keyholder
 * @param {import("./bytes.js").Draws} draws
 */
export async function sealerFor(keyholder, draws) {
  const { theirs, ours, agreed } = await exchange(keyholder, draws);
  const prk = await extract(KEM_SUITE, NO_SALT, "eae_prk", agreed);
  const shared = await expand(KEM_SUITE, prk, "shared_secret", joined(ours, theirs), 32);
  const secret = await extract(SUITE, shared, "secret", "");
  /** @type {(text: Bytes, id: string, share: Uint8Array) => Promise<Bytes>} */
  return async (text, id, share) => {
    const info = joined("dares envelope 2 ", await sha256(id, share));
    const context = joined(
      [0],
      await extract(SUITE, NO_SALT, "psk_id_hash", ""),
      await extract(SUITE, NO_SALT, "info_hash", info),
    );
    const raw = await expand(SUITE, secret, "key", context, 16);
    const iv = await expand(SUITE, secret, "base_nonce", context, 12);
    const key = await crypto.subtle.importKey("raw", raw, "AES-GCM", false, ["encrypt"]);
    const sealed = await crypto.subtle.encrypt({ name: "AES-GCM", iv }, key, text);
    return joined((await sha256(theirs)).subarray(0, KEY_ID_BYTES), ours, new Uint8Array(sealed));
  };
}

/**
 * @param {Attempt["keyholder"]} keyholder
 * @param {import("./bytes.js").Draws} draws
 */
async function exchange(keyholder, draws) {
  const pair = await draws.keyPair().catch(() => {
    throw new ServiceError(
      "this browser lacks X25519, which seals a masked update, so it sends nothing: " +
        "Chrome has it from version 133, Firefox from 130 and Safari from 17",
    );
  });
  const ours = new Uint8Array(await crypto.subtle.exportKey("raw", pair.publicKey));
  const theirs = fromHex(keyholder, 32) ?? joined();
  try {
    const key = await crypto.subtle.importKey("raw", theirs, "X25519", false, []);
    const bits = await crypto.subtle.deriveBits(
      { name: "X25519", public: key },
      pair.privateKey,
      256,
    );
    const agreed = new Uint8Array(bits);
    // A point of small order gives zeros, which anyone could guess. Not every browser refuses it.
    if (agreed.some(Boolean)) return { theirs, ours, agreed };
  } catch {
    // The key has the wrong length, or is such a point.
  }
  throw new SettingsError(
    "a keyholder's public key is the 64 hexadecimal digits that `dares keyholder` prints",
  );
}

/** @type {(suite: Part, salt: Uint8Array, label: string, input: Part) => Promise<Uint8Array>} */
const extract = (suite, salt, label, input) => hmac(salt, "HPKE-v1", suite, label, input);

/**
 * For a `size` of up to 32 bytes, which is one block of HKDF.
 * @param {Part} suite
 * @param {Uint8Array} key
 * @param {string} label
 * @param {Part} info
 * @param {number} size
 */
const expand = async (suite, key, label, info, size) =>
  (await hmac(key, [0, size], "HPKE-v1", suite, label, info, [1])).slice(0, size);
