"""The default agent."""

from dares.shared.agents.paper import PaperAgent


class SequenceAgent(PaperAgent):
    name = "sequence"
