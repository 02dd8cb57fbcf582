# SPDX-License-Identifier: GPL-2.0
"""One measurement of one side, as the nodes are asked for it and as they answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

GUEST_SCRIPT = Path(__file__).resolve().parent / "guest/main.sh"
CLIENT, SERVER, ROUTER = 1, 2, 3

# What each node reported, by its number.
Sample = Mapping[int, Mapping[str, float]]


@dataclass(frozen=True)
class Trial:
    """A load, the driver that carries it and the meter that watches it. See guest/main.sh."""

    # Every node's, or each node's with hyphens between them.
    driver: str
    parameters: tuple[str, ...]
    load: str
    meter: str = "time"
    # Whether the drivers are too close to be told apart one after the other.
    in_turns: bool = False
    # Module parameters that only our driver gets.
    own_parameters: tuple[str, ...] = ()
    # The adapter that our driver is to take soft-RoCE for, and the link's delay each way.
    adapter: str | None = None
    delay_ms: int = 0

    @property
    def is_ours(self) -> bool:
        """Whether this module carries the load on any node."""
        return not {"rust", "standalone"}.isdisjoint(self.driver.split("-"))

    @property
    def kind(self) -> str:
        """The name of the load, without its arguments."""
        return self.load.split()[0]

    @property
    def nodes(self) -> int:
        """How many nodes take part."""
        return ROUTER if self.kind == "routed" else SERVER

    @property
    def connections(self) -> int:
        """How many idle connections the load opens."""
        kind, count, *_ = self.load.split()
        return int(count) if kind in ("crowd", "unload") else 0

    def with_c(self) -> "Trial":
        """Return the same trial with the C driver on every node."""
        return replace(self, driver="c", own_parameters=())

    def step(self, own_parameters: list[str]) -> str:
        """Return the argument that asks the nodes for this trial."""
        own = [*self.own_parameters, *own_parameters] if self.is_ours else []
        parameters = [*self.parameters, *(f"+{parameter}" for parameter in own)]
        return f"{self.meter} {self.driver} {','.join(parameters) or '-'} {self.load}"


@dataclass
class Readings:
    """What the nodes have reported so far, by step, counting from 0."""

    steps: dict[int, dict[int, dict[str, float]]] = field(default_factory=dict)

    def feed(self, line: str) -> bool:
        """Take a line of the lab's output, and return whether it was a reading."""
        match line.split():
            case ["[node", node, "reading", step, *pairs]:
                values = self.steps.setdefault(int(step), {}).setdefault(int(node[:-1]), {})
                values.update((key, float(value)) for key, value in (p.split("=") for p in pairs))
                return True
        return False

    def complete(self, step: int, nodes: int) -> Sample | None:
        """Return the readings of a step once all its `nodes` have come to its end."""
        sample = self.steps.get(step, {})
        return sample if sum("done" in values for values in sample.values()) == nodes else None
