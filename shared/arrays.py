"""Names for the array types that recur."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor as Tensor
else:
    Tensor = Any  # importing torch takes seconds, so only the code that trains does it

Floats = NDArray[np.float32]
Times = NDArray[np.float64]  # Unix seconds
Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]
Flags = NDArray[np.bool_]
Array = NDArray[Any]
