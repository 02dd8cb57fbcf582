# SPDX-License-Identifier: GPL-2.0
"""The cases: which trials each compares, and how their readings become a figure."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from lablib.errors import LabError

from .trial import CLIENT, SERVER, Sample, Trial

MIB = 1 << 20

_TUNED = ("peer_credits=32", "concurrent_sends=64")
_DEFAULTS = ()
# The o2ib and LNet headers of an immediate message.
_HEADERS = 120
_SMALL = 280
_EVENTS = ("doorbells", "receive-posts", "completions", "registrations", "cq-arms", "wake-ups")
_DELAY_MS = 5
_INCAST_CLIENTS = 32
# The adapter that most sites have.
ADAPTER = "mlx5"

# The advantages that the project aims for.
_TARGETS = {
    "put-1m": 1,
    "put-280": 0.7,
    "ping-c32": 5,
    "ping-c1": 1,
    "ping-c1-instructions": 1.3,
    **dict.fromkeys(("read-4k", "write-4k"), 4),
    **{
        f"{load}-{end}{suffix}": target
        for load, timed in (("ping-c32", 1.1), ("read-4k", 1.25), ("write-4k", 1.25))
        for end in ("client", "server")
        for suffix, target in (("", timed), ("-instructions", 1.3))
    },
    **{
        f"{load}{suffix}": 1
        for load in ("read-1m", "write-1m")
        for suffix in ("", "-client", "-server", "-delay")
    },
    **dict.fromkeys(("fs-read-4k-instructions", "fs-write-4k-instructions"), 1.6),
    "fs-create-instructions": 1.15,
    "incast": 1.5,
    "memory-per-conn": 50,
    "connect-storm": 2,
}


@dataclass(frozen=True)
class Metric:
    """A quantity. `value` takes one sample for each of a side's trials."""

    name: str
    unit: str
    value: Callable[..., float]
    more_is_better: bool = False


@dataclass(frozen=True)
class Case:
    """One row of the results."""

    name: str
    metric: Metric
    ours: tuple[Trial, ...]
    baseline: tuple[Trial, ...]
    concurrency: int

    @property
    def target(self) -> float | None:
        """The advantage that the project aims for."""
        return _TARGETS.get(self.name)

    @property
    def baseline_name(self) -> str:
        """What we are compared with."""
        return "ko2iblnd-c" if self.baseline[0].driver == "c" else "perftest"


def rate(sample: Sample) -> float:
    """Return the operations per second that the client saw."""
    return sample[CLIENT]["operations"] / sample[CLIENT]["seconds"]


def _per_operation(key: str, nodes: tuple[int, ...], sample: Sample) -> float:
    """Add the `nodes` up. What never happened counts as once, so that ratios exist."""
    total = sum(sample[node][key] / sample[node]["operations"] for node in nodes)
    return total or 1 / sample[CLIENT]["operations"]


def _memory(sample: Sample) -> float:
    return sample[SERVER]["kernel_kib"] / sample[CLIENT]["connections"]


def _own_memory(sample: Sample) -> float:
    return _memory(sample) - sample[SERVER]["queues_kib"] / sample[CLIENT]["connections"]


def _server_cost_ratio(key: str, few: Sample, many: Sample) -> float:
    before, after = (s[SERVER][key] / s[SERVER]["operations"] for s in (few, many))
    return after / before


_MESSAGES = Metric("message rate", "msg/s", rate, more_is_better=True)
_RPCS = Metric("RPC rate", "RPC/s", rate, more_is_better=True)
_CALLS = Metric("rate of file operations", "op/s", rate, more_is_better=True)
_THROUGHPUT = Metric("throughput of 1 MiB transfers", "MiB/s", rate, more_is_better=True)
_LATENCY = Metric("mean round trip", "us", lambda sample: 1e6 / rate(sample))


def _perftest(parameters: tuple[str, ...], test: str, size: int, depth: int) -> Trial:
    return Trial("perftest", parameters, f"perftest {test} {size} {depth}")


def _standalone() -> Iterator[Case]:
    put = Trial("standalone", _DEFAULTS, f"put {MIB} 8")
    yield Case("put-1m", _THROUGHPUT, (put,), (_perftest(_DEFAULTS, "write", MIB, 8),), 8)
    put = Trial("standalone", _TUNED, f"put {_SMALL - _HEADERS} 32")
    yield Case("put-280", _MESSAGES, (put,), (_perftest(_TUNED, "send", _SMALL, 32),), 32)


def _against_c(name: str, metric: Metric, ours: tuple[Trial, ...], concurrency: int) -> Case:
    return Case(name, metric, ours, tuple(trial.with_c() for trial in ours), concurrency)


@dataclass(frozen=True)
class _Load:
    """A steady load. Its events and instructions are counted on `adapter`."""

    name: str
    metric: Metric
    trial: Trial
    concurrency: int
    adapter: str | None

    def on(self, suffix: str, driver: str) -> "_Load":
        """Return the same load with our driver on only some nodes."""
        trial = replace(self.trial, driver=driver, in_turns=False)
        return replace(self, name=f"{self.name}-{suffix}", trial=trial)

    def case(self, suffix: str, trial: Trial, metric: Metric | None = None) -> Case:
        """Return a variant, beside C on every node."""
        return _against_c(self.name + suffix, metric or self.metric, (trial,), self.concurrency)

    def cases(self) -> Iterator[Case]:
        """Yield its speed, and what an operation costs the nodes that run our driver."""
        drivers = self.trial.driver.split("-")
        ours = tuple(node for node, driver in enumerate(drivers, 1) if driver == "rust")
        nodes = ours if len(drivers) > 1 else (CLIENT, SERVER)
        each = "operation" if self.trial.kind == "fs" else "RPC"
        imitated = replace(self.trial, adapter=self.adapter, in_turns=False)

        yield self.case("", self.trial)
        if self.adapter:
            yield self.case(f"-{self.adapter}", imitated)
        for suffix, key, unit, trial in (
            ("cpu", "busy_us", "us", self.trial),
            ("instructions", "instructions", "1", replace(imitated, meter="instructions")),
            *((event, event, "1", replace(imitated, meter="events")) for event in _EVENTS),
        ):
            cost = partial(_per_operation, key, nodes)
            yield self.case(
                f"-{suffix}", trial, Metric(f"{suffix} per {each}", f"{unit}/{each}", cost)
            )

    def with_one_end_ours(self) -> Iterator[Case]:
        """Yield the cases of a site that has switched only its clients, or only its servers."""
        yield from self.on("client", "rust-c").cases()
        yield from self.on("server", "c-rust").cases()


def _selftest(adapter: str | None) -> Iterator[Case]:
    for name, metric, operation, size, concurrency, verbs in (
        ("ping-c32", _RPCS, "ping", 0, 32, "exchange"),
        ("ping-c1", _LATENCY, "ping", 0, 1, "latency"),
        ("read-4k", _RPCS, "read", 4096, 32, "write"),
        ("write-4k", _RPCS, "write", 4096, 32, "write"),
        ("read-1m", _THROUGHPUT, "read", MIB, 8, "write"),
        ("write-1m", _THROUGHPUT, "write", MIB, 8, "write"),
    ):
        trial = Trial("rust", _TUNED, f"lst {operation} {size} {concurrency}")
        load = _Load(name, metric, replace(trial, in_turns=concurrency == 1), concurrency, adapter)
        room = _perftest(_TUNED, verbs, size or _SMALL, concurrency)

        yield from load.cases()
        yield load.case("-default", replace(load.trial, parameters=_DEFAULTS))
        yield Case(f"{name}-room", metric, (trial,), (room,), concurrency)
        yield from load.with_one_end_ours()


def _eager() -> Iterator[Case]:
    """The smallest and the largest eager transfers, and the same by RDMA."""
    cost = Metric(
        "instructions per RPC", "1/RPC", partial(_per_operation, "instructions", (CLIENT, SERVER))
    )
    for operation, kib, way in product(("read", "write"), (4, 16), ("eager", "rdma")):
        name, load = f"{operation}-{kib}k-{way}", f"lst {operation} {kib << 10}"
        limit = f"eager_size={kib << 10 if way == 'eager' else 0}"
        many = Trial("rust", _TUNED, f"{load} 32", own_parameters=(limit,))
        alone = replace(many, load=f"{load} 1", delay_ms=_DELAY_MS)

        yield _against_c(name, _RPCS, (many,), 32)
        yield _against_c(f"{name}-instructions", cost, (replace(many, meter="instructions"),), 32)
        yield _against_c(f"{name}-delay", _LATENCY, (alone,), 1)


def _delayed() -> Iterator[Case]:
    """Over a slow link, an idle send queue or a further round trip is plain to see."""
    for operation in ("read", "write"):
        trial = Trial("rust", _TUNED, f"lst {operation} {MIB} 8", delay_ms=_DELAY_MS)
        yield _against_c(f"{operation}-1m-delay", _THROUGHPUT, (trial,), 8)
    for concurrency in (2, 8):
        trial = Trial("rust", _TUNED, f"lst ping 0 {concurrency}", delay_ms=_DELAY_MS)
        unbundled = replace(trial, own_parameters=("bundle=0",))
        yield _against_c(f"ping-c{concurrency}-delay", _RPCS, (trial,), concurrency)
        yield _against_c(f"ping-c{concurrency}-delay-unbundled", _RPCS, (unbundled,), concurrency)


def _file_system(adapter: str | None) -> Iterator[Case]:
    for name, metric, operation in (
        ("fs-create", _CALLS, "create 0"),
        ("fs-stat", _CALLS, "stat 0"),
        ("fs-write-4k", _CALLS, "write 4096"),
        ("fs-read-4k", _CALLS, "read 4096"),
        ("fs-write-1m", _THROUGHPUT, f"write {MIB}"),
        ("fs-read-1m", _THROUGHPUT, f"read {MIB}"),
    ):
        one = _Load(name, metric, Trial("rust", _TUNED, f"fs {operation} 1"), 1, adapter)
        many = _Load(
            f"{name}-c16", metric, Trial("rust", _TUNED, f"fs {operation} 16"), 16, adapter
        )
        yield from (*one.cases(), *many.cases(), *many.with_one_end_ours())


def _among_c_nodes(adapter: str | None) -> Iterator[Case]:
    concurrency = 4 * _INCAST_CLIENTS
    incast = Trial("c-rust", _TUNED, f"incast {_INCAST_CLIENTS} {concurrency}")
    routed = Trial("c-c-rust", _TUNED, "routed ping 0 32")

    yield from _Load("incast", _RPCS, incast, concurrency, adapter).cases()
    yield from _Load("router", _RPCS, routed, 32, adapter).cases()


def _scale(connections: int) -> Iterator[Case]:
    few, many = (Trial("rust", _TUNED, f"crowd {n}") for n in (connections // 10, connections))
    span = f"at {many.connections} connections over that at {few.connections}"
    memory = Metric(f"kernel memory per connection, at {connections}", "KiB", _memory)
    own = Metric(f"{memory.name}, without the provider's queues", "KiB", _own_memory)
    storm = Metric(f"time for {connections} connections", "s", lambda s: s[CLIENT]["storm_seconds"])
    cost = Metric(f"CPU per RPC {span}", "ratio", partial(_server_cost_ratio, "busy_us"))
    count = Metric(
        f"instructions per RPC {span}", "ratio", partial(_server_cost_ratio, "instructions")
    )
    counted = tuple(replace(trial, meter="instructions") for trial in (few, many))
    growth = Metric(f"memory per connection {span}", "ratio", lambda a, b: _memory(b) / _memory(a))

    yield _against_c("memory-per-conn", memory, (many,), 16)
    yield _against_c("memory-per-conn-own", own, (many,), 16)
    yield _against_c("connect-storm", storm, (many,), 16)
    yield _against_c("flat-cost", cost, (few, many), 32)
    yield _against_c("flat-instructions", count, counted, 32)
    yield _against_c("flat-memory", growth, (few, many), 16)
    yield _unload(connections)


def _unload(connections: int) -> Case:
    """C has no memory for ten times `connections`, so its time is scaled up to that."""
    most = 10 * connections

    def seconds(sample: Sample) -> float:
        return sample[SERVER]["unload_seconds"] * most / sample[CLIENT]["connections"]

    metric = Metric(f"time to unload with {most} connections", "s", seconds)
    ours, theirs = (
        Trial("rust", _TUNED, f"unload {most}"),
        Trial("c", _TUNED, f"unload {connections}"),
    )
    return Case("unload", metric, (ours,), (theirs,), 16)


def every_case(*, lustre: bool, connections: int, adapter: str | None = ADAPTER) -> list[Case]:
    """Return the cases that can be measured with, or without, a Lustre tree."""
    if not lustre:
        return [*_standalone()]
    selftest = (*_selftest(adapter), *_eager(), *_delayed(), *_among_c_nodes(adapter))
    return [*_standalone(), *selftest, *_file_system(adapter), *_scale(connections)]


def select(cases: list[Case], pattern: str) -> list[Case]:
    """Return the cases whose whole names match; if there are none, those that match in part."""
    for matches in (re.fullmatch, re.search):
        if chosen := [case for case in cases if matches(pattern, case.name)]:
            return chosen
    if any(re.search(pattern, case.name) for case in every_case(lustre=True, connections=10)):
        raise LabError(f"the cases that match '{pattern}' need --lustre, or other machines")
    raise LabError(f"no case matches '{pattern}'; see scripts/bench --list")
