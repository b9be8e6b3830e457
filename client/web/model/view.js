// A model and a catalogue that fit each other, and what a download makes of them.
import { DataError, ProtocolError } from "../errors.js";
import { built, derived, placesIn, positionsOf } from "./catalog.js";
import { changed } from "./changes.js";
import { encode, FORM, widthOf } from "./features.js";
import { readCounts, readModel } from "./file.js";
import { digestOf } from "./keys.js";
import { isObject, quoted } from "./tokens.js";

export { itemId, itemKey } from "./keys.js";

/**
 * @typedef {import("./file.js").Model} Model
 * @typedef {import("./catalog.js").Catalog} Catalog
 * @typedef {import("./features.js").Fields} Fields
 *
 * @typedef {object} View Plain data that never changes, so it can be stored and posted as it is.
 * @property {Model | null} model
 * @property {Catalog} catalog
 */

const NO_FIELDS = { version: 1, item: [], user: [], context: [] };
const TASK_MILLISECONDS = 5;

/**
 * @template Result
 * @param {Generator<void, Result>} work
 */
export function atOnce(work) {
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
  }
}

/**
 * Do the work in short tasks, so that the page stays responsive.
 * @template Result
 * @param {Generator<void, Result>} work
 */
export async function paced(work) {
  for (;;) {
    // A timer would wait a second in a tab that is not in front.
    const { port1, port2 } = new MessageChannel();
    await new Promise((resolve) => {
      port1.onmessage = resolve;
      port2.postMessage(0);
    });
    port1.close();
    for (const end = performance.now() + TASK_MILLISECONDS; performance.now() < end;) {
      const step = work.next();
      if (step.done) return step.value;
    }
  }
}

/**
 * @param {Model | null} model
 * @param {Catalog} catalog
 * @returns {Generator<void, View>}
 */
function* joined(model, catalog) {
  const fits = !model || JSON.stringify(model.encoder) === JSON.stringify(catalog.encoder);
  return { model, catalog: fits ? catalog : yield* built(catalog, model.encoder) };
}

/** @returns {View} */
export function emptyView() {
  const catalog = atOnce(built({ records: [], expires: new Float64Array() }, NO_FIELDS));
  return { model: null, catalog };
}

/**
 * From stored data. It costs nothing, unless the catalogue was encoded for other fields.
 * @param {Model | null} model
 * @param {Catalog} catalog
 */
export function viewOf(model, catalog) {
  if (catalog.form !== FORM || (model && model.form !== FORM)) {
    throw new ProtocolError(
      "the stored downloads are of another release, and must be fetched again",
    );
  }
  return atOnce(joined(model, catalog));
}

/**
 * The catalogue stays the same object, unless the model has other fields.
 * @param {View} view
 * @param {Uint8Array} bytes
 */
export async function withModel(view, bytes) {
  const model = await paced(readModel(bytes, await digestOf(bytes)));
  return paced(joined(model, view.catalog));
}

/**
 * The catalogue stays the same object if nothing differs.
 * @param {View} view
 * @param {unknown} change The JSON of `/v1/catalog` or `/v1/shortlist`.
 * @param {{has(id: string): boolean}} clicked Items that are never forgotten.
 * @returns {Promise<View>}
 */
export async function withChange({ model, catalog }, change, clicked = new Set()) {
  return { model, catalog: await paced(changed(catalog, change, clicked)) };
}

/**
 * Without the old items that are kept only for a history, since they would give it away.
 * @param {View} view
 * @returns {View}
 */
export function withoutSurplus({ model, catalog }) {
  const nothing = { origin: "", version: 1, full: false, items: [] };
  return { model, catalog: atOnce(changed(catalog, nothing, new Set())) };
}

/**
 * -1 if the device does not hold the item.
 * @type {(view: View, id: string) => number}
 */
export const positionOf = (view, id) => positionsOf(view.catalog).get(id) ?? -1;

/**
 * A copy of an item's fields, or null if the device does not hold it.
 * @type {(view: View, id: string) => Fields | null}
 */
export const fieldsOf = (view, id) =>
  JSON.parse(view.catalog.records[positionOf(view, id)] ?? null);

/**
 * Each item's row in the model, and its place in the counts; -1 where it has none.
 */
export const placed = derived((/** @type {View} */ { model, catalog }) => {
  const counts = model?.counts ?? readCounts();
  const slots = placesIn(catalog, model?.slots ?? new BigUint64Array());
  return { counts, slots, counted: placesIn(catalog, counts.keys) };
});

/**
 * @param {View} view
 * @param {"user" | "context"} role
 * @param {unknown} fields
 * @param {boolean} stored
 */
function vectorOf({ catalog: { encoder } }, role, fields, stored) {
  if (!isObject(fields)) {
    throw new DataError(`a profile or a context maps names to values, not ${quoted(fields)}`);
  }
  const vector = new Float32Array(widthOf(encoder[role]));
  for (const [name, value] of Object.entries(fields)) {
    try {
      encode(encoder, role, { [name]: value }).cells.forEach((x, column) => (vector[column] = x));
    } catch (error) {
      if (!stored) throw error;
    }
  }
  return vector;
}

/**
 * A value that does not fit its field is a `DataError`. If it was `stored` it is left out, since it
 * may be from before the field's kind was known, and must not block the device for ever.
 * @type {(view: View, fields?: Fields | null, stored?: boolean) => Float32Array}
 */
export const contextOf = (view, fields, stored = false) =>
  vectorOf(view, "context", fields ?? {}, stored);

/** @type {typeof contextOf} */
export const profileOf = (view, fields, stored = false) =>
  vectorOf(view, "user", fields ?? {}, stored);
