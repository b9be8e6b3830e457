export { Client } from "./client.js";
export {
  BusyError,
  DaresError,
  DataError,
  PrivacyError,
  ProtocolError,
  ServiceError,
  SettingsError,
  UpgradeError,
} from "./errors.js";
export { indexedDbStore, memoryStore } from "./storage/stores.js";
