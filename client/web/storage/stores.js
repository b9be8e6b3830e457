// Where a device keeps its records. A store knows none of the rules: those are in device.js.

/**
 * Values are JSON text, but for the downloads and one upload, which `structuredClone` can copy.
 * @typedef {object} Store
 * @property {(keys: string[]) => Promise<unknown[]>} read The values of one moment; undefined for
 *   a key that has none.
 * @property {(keys: string[], change: Change) => Promise<unknown>} update Call `change` once, with
 *   the keys' values, and durably write what it gives, with no other update in between. If it
 *   throws, write nothing.
 * @property {() => Promise<unknown>} clear Delete everything.
 * @property {(notes: unknown[]) => Promise<unknown>} [append] Optional: add to the list under the
 *   key "notes" without reading anything, so that it succeeds even while a page is being left.
 * @property {() => void} [close]
 *
 * @typedef {(values: unknown[]) => Record<string, unknown>} Change Undefined deletes a key.
 */

const TABLE = "records";
const PATIENCE = 3000;
const NO_ANSWER = new Error("it does not answer");

/** @returns {Store} */
export function memoryStore() {
  /** @type {Record<string, unknown>} */
  let values = {};
  return {
    read: async (keys) => keys.map((key) => values[key]),
    update: async (keys, change) => Object.assign(values, change(keys.map((key) => values[key]))),
    clear: async () => (values = {}),
  };
}

/**
 * Nothing is opened until it is first used.
 * @returns {Store}
 */
export function indexedDbStore(name = "dares") {
  /** @type {Promise<IDBDatabase> | undefined} */
  let connection;
  let stalledUntil = 0;
  // Notes have the numbers that the table gives them, which sort before all text.
  const notes = () => IDBKeyRange.upperBound(Infinity);

  function close() {
    connection?.then(
      (database) => database.close(),
      () => {},
    );
    connection = undefined;
  }

  /** @param {boolean} create */
  async function open(create) {
    const request = indexedDB.open(name, 1);
    request.onupgradeneeded = () =>
      create
        ? request.result.createObjectStore(TABLE, { autoIncrement: true })
        : request.transaction?.abort();
    const database = await outcome(request);
    database.onversionchange = database.onclose = close;
    // A frozen page could not let go when asked to. At "pagehide", a note may be yet to come.
    globalThis.document?.addEventListener("freeze", close);
    return database;
  }

  /**
   * Another tab can hold a store for ever. Give up on it, and fail sooner for a while.
   * @type {<T>(waiting: Promise<T>) => Promise<T>}
   */
  const inTime = (waiting) =>
    new Promise((resolve, reject) => {
      const stalled = Date.now() < stalledUntil;
      const giveUp = () => {
        if (!stalled) stalledUntil = Date.now() + PATIENCE;
        reject(NO_ANSWER);
      };
      const timer = setTimeout(giveUp, stalled ? PATIENCE / 30 : PATIENCE);
      waiting.then(resolve, reject).finally(() => clearTimeout(timer));
    });

  /** @type {(mode: IDBTransactionMode, create?: boolean) => Promise<IDBObjectStore>} */
  async function begin(mode, create = true) {
    try {
      const database = await inTime((connection ??= open(create)));
      return database.transaction(TABLE, mode, { durability: "strict" }).objectStore(TABLE);
    } catch (error) {
      close();
      throw error;
    }
  }

  /** @type {(table: IDBObjectStore, keys: string[]) => Promise<unknown[]>} */
  const get = (table, keys) =>
    inTime(
      Promise.all(
        keys.map((key) => outcome(key === "notes" ? table.getAll(notes()) : table.get(key))),
      ),
    );

  return {
    async read(keys) {
      const table = await begin("readonly");
      const values = get(table, keys);
      table.transaction.commit();
      return values;
    },
    async update(keys, change) {
      const table = await begin("readwrite");
      const writes = Object.entries(change(await get(table, keys)));
      for (const [key, value] of writes) {
        if (value === undefined) table.delete(key === "notes" ? notes() : key);
        else table.put(value, key);
      }
      return committed(table);
    },
    async append(added) {
      // Whoever deleted the database withdrew their consent, so a note must not bring it back.
      const table = await begin("readwrite", false);
      for (const note of added) table.add(note);
      // Once committed, it is written when its turn comes, however long that takes.
      return inTime(committed(table)).catch((error) => {
        if (error !== NO_ANSWER) throw error;
      });
    },
    async clear() {
      close();
      return inTime(outcome(indexedDB.deleteDatabase(name)));
    },
    close,
  };
}

/** @type {<T>(request: IDBRequest<T>) => Promise<T>} */
const outcome = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** @param {IDBObjectStore} table */
const committed = ({ transaction }) =>
  new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
    transaction.commit();
  });
