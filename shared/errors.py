"""Every error that dares raises on purpose. Each message is one line that says what to do."""


class DaresError(Exception):
    """The root of the tree."""


class DataError(DaresError, ValueError):
    """A file, table or value cannot be read, or is ambiguous."""


class UnknownIdError(DataError, LookupError):
    """A user or item is not in the data or the catalogue."""


class OverlapError(DataError):
    """A log says too little about the policy that it is asked about."""


class SettingsError(DaresError, ValueError):
    """An option is unknown, out of range, or at odds with another."""


class NotFittedError(DaresError):
    """A model was asked for scores before `fit`."""


class ServiceError(DaresError):
    """A server, keyholder or Redis cannot be reached, cannot start, or refused a request."""


class ProtocolError(DaresError, ValueError):
    """Bytes from another party, or from disk, are not what the format says."""


class PrivacyError(DaresError):
    """The other party asks for less privacy than this one agreed to."""


class BusyError(ServiceError):
    """A service, or its queue, has no room now: try again later."""


class DamagedError(ServiceError):
    """The storage answers, but not with what was written."""


class UpgradeError(DaresError):
    """A model is from a later release, which this one cannot rank with, or cannot safely train."""
