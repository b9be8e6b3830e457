"""The exercise of the DRecPy thesis's section 5.2: a CDAE whose output passes one more network.

    python examples/extend_cdae.py path/to/ml-100k

Sampling, loss, weight decay, early stopping, saving and evaluation are all inherited.
"""

import sys
from dataclasses import dataclass

from torch import nn

from dares import load_dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import next_item
from dares.simulator.toolkit.cdae import CDAE


@dataclass(kw_only=True, eq=False)
class ModifiedCDAE(CDAE):
    widths: tuple[int, ...] = (64,)

    def build(self):
        network, size = super().build(), len(self.items)
        network.extra = nn.Sequential()
        for width in self.widths:
            network.extra.extend([nn.Linear(size, width), nn.LayerNorm(width), nn.ReLU()])
            size = width
        network.extra.append(nn.Linear(size, len(self.items)))
        return network

    def reconstruct(self, users, clicks):
        return self.network.extra(super().reconstruct(users, clicks))


if __name__ == "__main__":
    train, test = leave_k_out(load_dataset(sys.argv[1] if sys.argv[1:] else "ml-100k"), 1)
    print(next_item(ModifiedCDAE().fit(train), train, test))
