"""gzip, which every HTTP client reads: made quickly, and read back in pieces of bounded size."""

import zlib
from collections.abc import Iterable, Iterator

from dares.shared.errors import ProtocolError

GZIP = 31  # zlib's `wbits` for a gzip wrapper
PIECE = 2**16
QUICK, THOROUGH = 3, 6  # zlib's levels
MAX_THOROUGH_BYTES = 2**21


def compressed(data: bytes, *, text: bool) -> bytes:
    """Weights have no repeats but runs, and searching for others would take most of the time."""
    strategy = zlib.Z_DEFAULT_STRATEGY if text else zlib.Z_RLE
    level = THOROUGH if text and len(data) <= MAX_THOROUGH_BYTES else QUICK
    packer = zlib.compressobj(level, wbits=GZIP, strategy=strategy)
    return packer.compress(data) + packer.flush()


def inflated(chunks: Iterable[bytes], what: str) -> Iterator[bytes]:
    """A little can inflate to very much, so whoever reads the pieces decides when to stop."""
    unpacker = zlib.decompressobj(GZIP)
    try:
        for chunk in chunks:
            while piece := unpacker.decompress(chunk, PIECE):
                yield piece
                chunk = unpacker.unconsumed_tail
            if unpacker.unused_data:
                raise zlib.error("more follows its end")
        if not unpacker.eof:
            raise zlib.error("it ends early")
    except zlib.error as error:
        raise ProtocolError(f"{what} is not valid gzip: {error}") from None
