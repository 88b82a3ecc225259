"""What simulated nodes keep between rounds, for the experimenter to save. No server behavior can ask for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from flwr.app import RecordDict
from torch import Tensor

from fedpriv.flower.records import pack_tensors, unpack_tensors

Kept = list[dict[str, dict[str, Tensor]]]  # for each node, each client's memory


@dataclass(eq=False)
class NodeStates:
    """The `state` of each node's context. A secure sum's keys are left out, since each sum draws its own."""

    records: tuple[RecordDict, ...]
    _fetch: Callable[[], Sequence[RecordDict]] | None = None

    @staticmethod
    def empty(nodes: int) -> "NodeStates":
        return NodeStates(tuple(RecordDict() for _ in range(nodes)))

    @contextmanager
    def away(self, fetch: Callable[[], Sequence[RecordDict]]) -> Iterator[None]:
        """In the block the nodes live in other processes, and `fetch` gives their states."""
        self._fetch = fetch
        try:
            yield
        finally:
            self._fetch = None

    def state_dict(self) -> Kept:
        records = self.records if self._fetch is None else self._fetch()
        return [{name: unpack_tensors(kept) for name, kept in node.array_records.items()} for node in records]

    def load_state_dict(self, state: Kept) -> None:
        for node, memories in zip(self.records, state, strict=True):
            node.update({name: pack_tensors(tensors) for name, tensors in memories.items()})
