// Runs JavaScript clients for rig/sites.py: a JSON line for each call, and one for each answer.
import { createInterface } from "node:readline";

import { Client, memoryStore } from "../../client/web/index.js";

const clients = [];
const stores = {};
let now;
let wrongBy = 0;
const trueTime = Date.now;
Date.now = () => trueTime() + 1000 * wrongBy;

async function answer({ client, method, given }) {
  if (method === "new") {
    const [server, { store, simulated, ...options }] = given;
    const own = { store: (stores[store] ??= memoryStore()), clock: simulated ? () => now : null };
    return clients.push(new Client(server, { ...options, ...own })) - 1;
  }
  if (method === "consent") return clients[client].consent;
  const value = await clients[client][method](...given);
  if (method !== "recommend") return value;
  const shown = value.map(({ item, score, probability }) => ({ item, score, probability }));
  return { shown, fallback: value.fallback };
}

for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  ({ now, wrongBy } = call);
  const reply = await answer(call).then(
    (value) => ({ value: value ?? null }),
    (error) => ({ error: error.name, message: error.message, stack: error.stack }),
  );
  console.log(JSON.stringify(reply));
}
