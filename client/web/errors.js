export class DaresError extends Error {
  name = this.constructor.name;
}
/** A bad option. */
export class SettingsError extends DaresError {}
/** A bad id, context, profile or imported event. */
export class DataError extends DaresError {}
/** The server is away or refuses, or the store cannot be used. */
export class ServiceError extends DaresError {}
/** The server has no room now. */
export class BusyError extends ServiceError {}
/** A download fails its checks. */
export class ProtocolError extends DaresError {}
/** The server asks for less privacy than the options allow. */
export class PrivacyError extends DaresError {}
/** The server is of another release. */
export class UpgradeError extends DaresError {}
