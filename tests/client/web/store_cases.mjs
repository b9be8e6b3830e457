// Cases for test_store.py. Each gets a server and the options that agree to it, and asserts.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { createGzip } from "node:zlib";

import { Client, memoryStore } from "../../../client/web/index.js";
import { emptyView, withChange } from "../../../client/web/model/view.js";
import { load, plan } from "../../../client/web/sending/episodes.js";

const DAY = 86400;

/** A store as a caller would write one. It counts its traffic, and can be made to fail. */
function ownStore() {
  const values = new Map();
  const store = { values, calls: 0, bytes: 0, fails: () => false };
  const counted = (value) => ((store.bytes += typeof value === "string" ? value.length : 0), value);
  const get = (keys) => (store.calls++, keys.map((key) => counted(values.get(key))));
  return Object.assign(store, {
    read: async (keys) => get(keys),
    clear: async () => values.clear(),
    async update(keys, change) {
      const writes = Object.entries(change(get(keys)));
      if (store.fails()) throw new Error("the disk is full");
      for (const [key, value] of writes) {
        if (value === undefined) values.delete(key);
        else values.set(key, counted(value));
      }
    },
  });
}

const historyOf = async (client) => (await client.export()).events.map(({ item }) => item);
const sent = async (client) => (await client.sync({ wait: 30 })).sent;

const cases = {
  async "without consent no store is touched"(open) {
    const store = ownStore();
    const client = open({ store, consent: undefined });
    await client.refresh();
    await client.record((await client.recommend(2))[0]);
    assert.deepEqual(
      [await client.importHistory(["a"]), await client.importHistory(["a"])],
      [1, 0],
    );
    assert.deepEqual([await sent(client), (await historyOf(client)).length], [0, 4]);
    await client.erase();
    assert.deepEqual([await historyOf(client), store.calls], [[], 0]);
  },

  async "going up keeps the page's events, for updates only if it goes all the way"(open) {
    for (const [level, updates] of Object.entries({ remember: 0, contribute: 1 })) {
      const store = ownStore();
      const client = open({ store, consent: "none" });
      await client.record("item-1");
      await client.setConsent(level);
      await client.setConsent("contribute");
      assert.equal(await sent(client), updates);
      assert.deepEqual(await historyOf(open({ store })), ["item-1"]);
    }
  },

  async "going down drops what is unsent in every tab, and none deletes everything"(open) {
    const store = ownStore();
    const [client, other] = [open({ store }), open({ store })];
    await client.record("item-1");
    await client.setConsent("remember");
    await other.record("item-2");
    assert.deepEqual([await sent(other), other.consent], [0, "remember"]);
    assert.equal(await sent(open({ store })), 0);
    await client.setConsent("none");
    await other.record("item-3");
    assert.deepEqual([store.values.size, await historyOf(client)], [0, []]);
    await assert.rejects(client.setConsent("yes"), { name: "SettingsError" });
  },

  async "consent may change faster than the store answers"(open) {
    const store = ownStore();
    const client = open({ store });
    await client.record("item-1");
    const levels = ["none", "contribute", "none", "remember"];
    await Promise.all([client.record("item-2"), ...levels.map((to) => client.setConsent(to))]);
    await client.record("item-3");
    assert.deepEqual([client.consent, await historyOf(open({ store }))], ["remember", ["item-3"]]);
  },

  async "an erasure that was asked for before consent is made once there is some"(open) {
    const store = ownStore();
    await open({ store }).record("item-1");
    const client = open({ store, consent: "none" });
    await client.erase();
    await client.setConsent("contribute");
    assert.deepEqual(await historyOf(open({ store })), []);
  },

  async "a later list counts only what is then shown"(open) {
    const client = open();
    await client.refresh();
    const list = await client.recommend(5, { shown: "later" });
    assert.deepEqual(await historyOf(client), []);
    const beside = await client.recommend(55, { by: "newest", shown: false });
    assert.ok(!beside.some(({ item }) => list.some((result) => result.item === item)));
    await client.show([list[1], list[1]]);
    const [event, ...others] = (await client.export()).events;
    const { item, probability } = list[1];
    assert.deepEqual([event, others], [{ ...event, item, probability, arm: "agent" }, []]);
    await assert.rejects(client.show([{ item }]), { name: "DataError" });
  },

  async "a store of a later release is refused and left alone"(open) {
    const store = ownStore();
    store.values.set("facts", '{"format":2}').set("recent", "[[2]]");
    const before = new Map(store.values);
    const client = open({ store });
    await client.record("item-1");
    await assert.rejects(client.sync(), { name: "UpgradeError" });
    await assert.rejects(client.erase(), { name: "UpgradeError" });
    assert.equal((await client.recommend(3)).length, 3);
    assert.deepEqual(store.values, before);
  },

  async "whichever write fails, each click is kept and counted once"(open, counted) {
    for (let failing = 1, writes = Infinity; writes >= failing; failing++) {
      writes = 0;
      const store = Object.assign(ownStore(), { fails: () => ++writes === failing });
      const [client, before] = [open({ store }), await counted()];
      await client.record("item-1");
      await sent(client).catch((error) => assert.equal(error.name, "ServiceError"));
      store.fails = () => false;
      await sent(open({ store }));
      assert.deepEqual([await historyOf(client), await counted()], [["item-1"], before + 1]);
    }
  },

  async "a download that cannot be read back is replaced"(open) {
    const store = ownStore();
    await open({ store }).refresh();
    const lost = (keys) => (keys.includes("model") ? Promise.reject() : store.read(keys));
    const client = open({ store: { ...store, read: lost } });
    await client.refresh();
    assert.equal((await client.recommend(3)).length, 3);
  },

  async "a damaged record costs only itself, and damaged facts count as a refusal"(open) {
    for (const key of ["facts", "recent", "clicks", "outbox", "model", "catalog"]) {
      for (const garbage of ['{"half', "null"]) {
        const store = ownStore();
        await open({ store }).record("item-1");
        await open({ store }).sync({ limit: 0 });
        store.values.set(key, garbage);
        const client = open({ store });
        await client.record("item-2");
        await client.sync({ limit: 0 });
        const kept = key === "recent" ? ["item-2"] : ["item-1", "item-2"];
        assert.deepEqual(await historyOf(open({ store })), kept, key);
        assert.equal((await client.recommend(3, { shown: false })).length, 3, key);
        assert.equal(await client.contributes(), key !== "facts");
        await client.setContribute(true);
        assert.equal((await client.sync({ limit: 0 })).waiting > 0, key !== "facts", key);
      }
    }
  },

  async "an erasure or a refusal overtakes an update on its way"(open) {
    for (const stop of [(other) => other.erase(), (other) => other.setContribute(false)]) {
      const store = ownStore();
      const other = open({ store });
      let uploads = 0;
      async function failing(url, request) {
        if (!request.body) return fetch(url, request);
        uploads++;
        await stop(other);
        throw new TypeError("the connection was lost");
      }
      const client = open({ store, fetch: failing });
      await client.record("item-1");
      assert.deepEqual([await sent(client), uploads, store.values.has("upload")], [0, 1, false]);
    }
  },

  async "a page view reads and writes no more after months"(open) {
    const store = ownStore();
    let now = 2e9;
    async function pageView(n) {
      store.bytes = 0;
      const client = open({ store, clock: () => now });
      await client.record(`item-${n % 60}`);
      await client.recommend(10, { includeSeen: true });
      return store.bytes;
    }
    await open({ store }).refresh();
    const costs = [];
    for (let n = 0; n < 600; n++, now += DAY / 4) costs.push(await pageView(n));
    const [early, late] = [costs.slice(50, 150), costs.slice(-100)].map((c) => Math.max(...c));
    assert.ok((await historyOf(open({ store }))).length > 5000);
    assert.ok(late < 1.5 * early, `${early} bytes became ${late}`);
  },

  async "an item that was skipped long ago is still no negative"() {
    const items = ["skipped", "read", "untouched"].map((item) => ({ item }));
    const view = await withChange(emptyView(), { origin: "a", version: 1, full: true, items });
    const terms = { arms: ["replay", "agent"] };
    const card = { terms, episodes: { episode_length: 8, negatives: 1 } };
    const records = { facts: { pages: 0, consentedAfter: 0, armsAfter: 0 }, clicks: [] };
    const visits = ["skipped", "read"].map((item, n) => [
      { id: n + 1, visit: n + 1, item, time: n, clicked: !!n, consented: true, source: "found" },
    ]);
    for (const visit of visits) plan(records, visit, view, card, { asked: () => true });
    const { episode } = load(records, visits[1], records.outbox.episodes[1], view, terms);
    const log = episode.events.map(({ item, clicked }) => `${item} ${clicked}`);
    assert.deepEqual(log, ["skipped false", "read true"]);
    assert.deepEqual(episode.steps, [~1, 1]);
  },

  async "a 413 names its cause, and is not tried again at once"(open) {
    const uploads = [];
    const small = async (url, request) =>
      request.body && uploads.push(request) === 1
        ? new Response("<html>", { status: 413 })
        : fetch(url, request);
    const client = open({ fetch: small });
    await client.record("item-1");
    await assert.rejects(client.sync(), { name: "ServiceError", message: /413.*too large/ });
    assert.deepEqual([uploads.length, uploads[0].keepalive, await sent(client)], [1, true, 1]);
  },

  async "an endless answer is cut off as it is decompressed"(open) {
    const endless = createServer((_, response) => {
      const zeros = createGzip();
      zeros.pipe(response.writeHead(200, { "Content-Encoding": "gzip" }));
      const more = () => zeros.write(new Uint8Array(2 ** 20), () => response.destroyed || more());
      more();
    });
    await new Promise((resolve) => endless.listen(0, "127.0.0.1", resolve));
    const own = `http://127.0.0.1:${endless.address().port}`;
    const client = open({ fetch: (url, request) => fetch(request.body ? own : url, request) });
    await client.record("item-1");
    await assert.rejects(client.sync(), { name: "ServiceError", message: /bytes allowed/ });
    endless.close();
    endless.closeAllConnections();
  },

  async "bad options are refused at once"(open) {
    const bad = [{ store: undefined }, { store: "a.db" }, { min_batch_size: 8 }, { consent: true }];
    for (const options of bad) assert.throws(() => open(options), { name: "SettingsError" });
    for (const server of ["recs.example.com", "ftp://localhost", "http://recs.example.com"]) {
      assert.throws(() => new Client(server, { store: memoryStore() }), { name: "SettingsError" });
    }
    await assert.rejects(open().record("item-1", false), { name: "DataError" });
  },
};

const [server, agreed, admin] = JSON.parse(process.argv[2]);
const open = (options) =>
  new Client(server, { ...agreed, consent: "contribute", store: memoryStore(), ...options });
async function counted() {
  const headers = { Authorization: `Bearer ${admin}` };
  return (await (await fetch(`${server}/v1/status`, { headers })).json()).arms.agent.steps;
}
const failures = {};
for (const [name, run] of Object.entries(cases)) {
  failures[name] = await run(open, counted).then(
    () => null,
    (error) => error.stack,
  );
}
console.log(JSON.stringify(failures));
