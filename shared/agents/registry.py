"""Finding an agent by name."""

from importlib import import_module

from dares.shared.agents.agent import Agent
from dares.shared.agents.factorization import FactorizationAgent
from dares.shared.agents.paper.agent import PaperAgent
from dares.shared.agents.sequence.agent import SequenceAgent
from dares.shared.errors import ProtocolError, SettingsError, UpgradeError
from dares.shared.io.parsing import parse
from dares.shared.protocol.model import Card

BUILT_IN: dict[str, type[Agent]] = {
    agent.name: agent for agent in (SequenceAgent, PaperAgent, FactorizationAgent)
}


def imported(path: str, what: str) -> object:
    """What `module:Class` names."""
    module, _, attribute = path.partition(":")
    try:
        return getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        unfound = isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]
        hint = "; write module:Class, and put the module's folder on PYTHONPATH" * unfound
        raise SettingsError(f"cannot import the {what} {path!r}: {error}{hint}") from error


def chosen_agent(choice: str | type[Agent]) -> type[Agent]:
    """The agent that *this user* asked for: a built-in name, `module:Class` or a class."""
    found: object = choice
    if isinstance(choice, str):
        found = imported(choice, "agent") if ":" in choice else BUILT_IN.get(choice)
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise SettingsError(
            f"unknown agent {choice!r}: use {', '.join(BUILT_IN)}, or module:Class for a "
            "subclass of dares.Agent"
        )
    return found


def named_agent(name: str, own: str | type[Agent] | None = None) -> type[Agent]:
    """The agent that a *model* names. It is built in or it is `own`: nothing is imported for it."""
    known = BUILT_IN if own is None else BUILT_IN | {(mine := chosen_agent(own)).name: mine}
    if name not in known:
        raise ProtocolError(f"the model is for the agent {name!r:.60}: pass its class as `agent`")
    return known[name]


def agent_for(card: Card, own: str | type[Agent] | None = None) -> Agent:
    """The agent that runs a model. Options of a later release are passed over."""
    kind = named_agent(card.agent, own)
    if card.agent_version not in (kind.formula_version, *kind.earlier_formulas):
        raise UpgradeError(
            f"the model has version {card.agent_version} of the {kind.name} agent, and this "
            f"program has version {kind.formula_version}: upgrade the one that is older"
        )
    options = parse(kind.options_type, card.options, "the model's options", extra="ignore")
    agent = kind(options, card.encoder)
    agent.formula = card.agent_version
    return agent
