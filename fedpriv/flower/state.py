"""What the nodes of an in-process grid keep between rounds, for the experimenter to save. No message can ask for it."""

from dataclasses import dataclass

from flwr.app import RecordDict
from torch import Tensor

from fedpriv.flower.records import pack_tensors, unpack_tensors

Kept = list[dict[str, dict[str, Tensor]]]  # for each node, each client's memory


@dataclass(frozen=True, eq=False)
class NodeStates:
    """The `state` of each node's context. A secure sum's keys are left out, since each sum draws its own."""

    records: tuple[RecordDict, ...]

    @staticmethod
    def empty(nodes: int) -> "NodeStates":
        return NodeStates(tuple(RecordDict() for _ in range(nodes)))

    def state_dict(self) -> Kept:
        return [{name: unpack_tensors(kept) for name, kept in node.array_records.items()} for node in self.records]

    def load_state_dict(self, state: Kept) -> None:
        for node, memories in zip(self.records, state, strict=True):
            node.update({name: pack_tensors(tensors) for name, tensors in memories.items()})
