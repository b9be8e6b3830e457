// Keeping the model and the catalogue up to date, in memory and in the store.

import { jsonOf } from "../connection.js";
import { UpgradeError } from "../errors.js";
import { drawArm } from "../history.js";
import { emptyView, viewOf, withChange, withModel } from "../model/view.js";
import { clicksOf } from "./records.js";

/**
 * @import {View} from "../model/view.js"
 * @import {Device, Records} from "./device.js"
 */

const MAX_MODEL_BYTES = 128e6;
const MAX_CATALOG_BYTES = 2 ** 29;
const DOWNLOADS = ["model", "catalog"];

export class Mirror {
  view = emptyView();
  /**
   * Of the last answer about the model. They say who is asked, and which keys the keyholder has.
   * @type {Headers | undefined}
   */
  headers;
  /** Origin and version of the catalogue, or of the shortlist. */
  #stamp = "";
  /**
   * What the store held when this page last looked, and its mark there.
   * @type {{view?: View, mark?: string}}
   */
  #stored = {};
  /** @type {Promise<unknown> | undefined} */
  #reading;
  /** @type {Promise<View> | undefined} */
  #refreshing;
  #device;
  #server;
  #wholeCatalog;

  /**
   * @param {Device} device
   * @param {import("../connection.js").Connection} server
   * @param {boolean} [wholeCatalog]
   */
  constructor(device, server, wholeCatalog) {
    this.#device = device;
    this.#server = server;
    this.#wholeCatalog = wholeCatalog;
  }

  /** Take up what the store holds. */
  read() {
    const read = async () => {
      const { facts, model, catalog } = await this.#device.read(DOWNLOADS);
      if (catalog) [this.view, this.#stamp] = [viewOf(model, catalog), facts.stamp ?? ""];
      this.#stored = { view: catalog && this.view, mark: facts.downloads };
    };
    return (this.#reading ??= read()
      .catch(() => {})
      .then(() => (this.#reading = undefined)));
  }

  /** What any tab last downloaded. */
  async latest() {
    await this.#reading;
    await this.#follow((await this.#device.read([]).catch(() => this.#device)).facts.downloads);
    return this.view;
  }

  /**
   * The history, once `view` is what any tab last downloaded, and its trial has been drawn for.
   * @returns {Promise<Records>}
   */
  async load() {
    const records = await this.#device.load();
    await this.#follow(records.facts.downloads);
    const terms = this.view.model?.card.terms;
    const entries = Object.entries(terms?.shares ?? {}).sort();
    const shares = entries.join();
    if (!terms || shares === (records.facts.trial?.shares ?? "")) return records;
    const trial = { shares, ...drawArm(entries) };
    await this.#device.save(({ facts }) => {
      // What was shown before would count against the arm that it shares a name with.
      if (facts.trial?.shares !== shares) Object.assign(facts, { trial, armsAfter: facts.events });
    });
    return this.#device.load();
  }

  /** Fetch what has changed. Nothing is kept unless all of it passes its checks. */
  refresh() {
    return (this.#refreshing ??= this.#download().finally(() => (this.#refreshing = undefined)));
  }

  /**
   * Store a view that was made from `base`. False if this or another tab has moved on meanwhile.
   * @type {(base: View, view: View, stamp?: string) => Promise<boolean>}
   */
  async keep(base, view, stamp = this.#stamp) {
    if (this.view !== base) return false;
    const stored = this.#stored;
    const mark = crypto.getRandomValues(new Uint32Array(2)).join();
    const write = (/** @type {Records} */ records) => {
      if (records.facts.downloads !== stored.mark) return false;
      Object.assign(records.facts, { downloads: mark, stamp });
      if (view.model !== stored.view?.model) records.model = view.model;
      if (view.catalog !== stored.view?.catalog) records.catalog = view.catalog;
      return true;
    };
    if (view !== stored.view) {
      // Without a store that takes it, this page still has it.
      const written = await this.#device.update([], write).catch(() => null);
      if (written === false) return false;
      if (written) this.#stored = { view, mark };
    }
    [this.view, this.#stamp] = [view, stamp];
    return true;
  }

  /** @param {string | undefined} mark Of the downloads in the store. */
  async #follow(mark) {
    await this.#reading;
    const stored = this.#stored;
    if (mark !== stored.mark) await this.read();
    // A copy that cannot be read is replaced by the next download.
    if (mark !== stored.mark && this.#stored === stored) this.#stored = { mark };
  }

  /** @returns {Promise<View>} */
  async #download() {
    const records = await this.load();
    const base = this.view;
    let [view, stamp] = [base, this.#stamp];
    let outdated;
    const { status, headers, body } = await this.#server.request("/v1/model", {
      accept: [200, 304],
      limit: MAX_MODEL_BYTES,
      headers: view.model ? { "If-None-Match": `"${view.model.digest}"` } : {},
    });
    this.headers = headers;
    this.#device.hear(this.#server.date);
    try {
      if (status === 200) view = await withModel(view, body);
    } catch (error) {
      if (!(error instanceof UpgradeError)) throw error;
      // The last model goes on ranking today's catalogue.
      outdated = error;
    }
    const short = !this.#wholeCatalog && headers.get("X-Dares-Shortlist");
    if ((short || headers.get("X-Dares-Catalog")) !== stamp) {
      const [, origin, since] = /(.*)\.(.*)/.exec(stamp) ?? [];
      const query = since ? `?${new URLSearchParams({ origin, since })}` : "";
      const path = `/v1/${short ? "shortlist" : "catalog"}${query}`;
      const reply = await this.#server.request(path, { limit: MAX_CATALOG_BYTES });
      const change = jsonOf(reply, "the catalogue");
      view = await withChange(view, change, new Set(clicksOf(records).map(({ item }) => item)));
      stamp = `${change.origin}.${change.version}`;
    }
    if (!(await this.keep(base, view, stamp))) return this.#download();
    await this.load();
    if (outdated) throw outdated;
    return this.view;
  }
}
