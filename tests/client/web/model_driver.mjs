// One view of the browser client. Each line of input is a call, and each line of output its answer.
import { createInterface } from "node:readline";
import { DaresError } from "../../../client/web/errors.js";
import { scoresOf } from "../../../client/web/model/scores.js";
import { tokens } from "../../../client/web/model/tokens.js";
import * as views from "../../../client/web/model/view.js";
import { catalogOf, kindOf, Page, recommend } from "../../../client/web/ranking/recommend.js";

let view = views.emptyView();

/** Every view goes the way of a returning reader's. It tells whether the catalogue is the same. */
function keep(made) {
  const same = made.catalog === view.catalog;
  view = views.viewOf(structuredClone(made.model), structuredClone(made.catalog));
  return same;
}

/** JSON has no function and no set, so `{below: 5}` and `{set: [...]}` stand for them. */
const wantedOf = (wanted) =>
  wanted?.below ? (value) => value < wanted.below : wanted?.set ? new Set(wanted.set) : wanted;
const whereOf = (where) =>
  where && typeof where === "object" && !Array.isArray(where)
    ? Object.fromEntries(Object.entries(where).map(([name, wanted]) => [name, wantedOf(wanted)]))
    : where;

function rowsOf({ offsets, columns, values }) {
  return view.catalog.ids.map((_, row) => {
    const cells = [...columns.subarray(offsets[row], offsets[row + 1])];
    return values ? cells.map((column, at) => [column, values[offsets[row] + at]]) : cells;
  });
}

const calls = {
  tokens: (cases, version) => cases.map(([kind, value]) => tokens(kind, value, version)),
  keys: (values) => values.map((value) => views.itemKey(views.itemId(value))),
  reset: () => keep(views.emptyView()),
  withModel: async (hex) =>
    keep(await views.withModel(view, Buffer.from(`00${hex}`, "hex").subarray(1))),
  withChange: async (text, clicked) =>
    keep(await views.withChange(view, JSON.parse(text), new Set(clicked))),
  withoutSurplus: () => keep(views.withoutSurplus(view)),
  async withUnfitModel(hex) {
    const { model } = await views.withModel(views.emptyView(), Buffer.from(hex, "hex"));
    return keep(views.viewOf(model, view.catalog));
  },
  storedBy(release) {
    const { model, catalog } = view;
    return keep({
      model: { ...model, ...release.model },
      catalog: { ...catalog, ...release.catalog },
    });
  },
  /** As on a page that is served over plain HTTP. */
  async withoutWebCrypto(hex) {
    Object.defineProperty(crypto, "subtle", { value: undefined, configurable: true });
    await calls.withModel(hex);
    return [crypto.subtle ?? null, delete crypto.subtle && view.model.digest];
  },
  model: () => view.model,
  held: () => [view.catalog.ids, [...view.catalog.expires].map((time) => time === -Infinity)],
  table: () => ({
    records: view.catalog.ids.map((id) => views.fieldsOf(view, id)),
    keys: view.catalog.keys,
    content: rowsOf(view.catalog.content),
    words: rowsOf(view.catalog.words),
    signs: rowsOf(view.catalog.signs),
  }),
  profileOf: (fields) => views.profileOf(view, fields),
  contextOf: (fields) => views.contextOf(view, fields),
  polluted: () => Object.keys(Object.prototype),
  catalogOf: (now, where) => catalogOf(view, now, whereOf(where)),

  scores({ clicks, time, profile, context, skips }) {
    const items = clicks.map(({ item }) => views.positionOf(view, item));
    return scoresOf(
      view,
      view.model.ranking,
      { items, times: clicks.map((click) => click.time) },
      {
        time,
        skips: skips?.map((item) => views.positionOf(view, item)),
        profile: views.profileOf(view, profile),
        context: views.contextOf(view, context),
      },
    );
  },

  recommend({ where, skips, onPage = [], ...request }, options, draws) {
    const page = new Page();
    page.add(
      "other",
      request.time,
      onPage.map((item) => ({ item, fields: views.fieldsOf(view, item) })),
    );
    const asked = {
      where: whereOf(where),
      skips: new Map(skips),
      onPage: page.beside("", request.time),
    };
    const steps = recommend(view, { ...request, ...asked }, options, () => draws.shift());
    const results = views.atOnce(steps);
    return { results, fallback: results.fallback };
  },

  /** What is on the page before each step. A step shows a list, or is null for a click. */
  pages(steps) {
    const page = new Page();
    return steps.map((step) => {
      if (!step) return page.leave();
      const kind = kindOf(step.by, step.related, whereOf(step.where));
      const beside = [...page.beside(kind, step.time).keys()];
      page.add(
        kind,
        step.time,
        step.items.map((item) => ({ item, fields: {} })),
      );
      return beside.sort();
    });
  },
};

const plain = (_, value) =>
  typeof value === "bigint" ? String(value) : ArrayBuffer.isView(value) ? [...value] : value;

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...given] = JSON.parse(line);
  const answer = await (async () => [null, await calls[name](...given)])().catch((error) =>
    error instanceof DaresError ? [error.name, error.message] : ["crash", error.stack],
  );
  console.log(JSON.stringify(answer, plain));
}
