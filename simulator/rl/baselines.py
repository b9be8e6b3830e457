"""The paper's five baselines by name."""

from dares.simulator.rl.a2c import DistributedA2C, FederatedA2C
from dares.simulator.rl.central import Baseline
from dares.simulator.rl.dqn import DQN, DoubleDQN
from dares.simulator.rl.linucb import LinUCB

BASELINES: dict[str, type[Baseline]] = {
    kind.name: kind for kind in (LinUCB, DQN, DoubleDQN, DistributedA2C, FederatedA2C)
}
