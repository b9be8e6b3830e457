export { Client } from "./client.js";
export * from "./errors.js";
export { indexedDbStore, memoryStore } from "./storage/stores.js";
