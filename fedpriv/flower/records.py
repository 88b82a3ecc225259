"""Orders, replies and clients' memory as the content of Flower messages."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.federation.messages import Assignment, Diagnostics, Order, Reply, nobody
from fedpriv.flower.mail import pack_mail, pack_request, unpack_mail, unpack_request

_ROLES = ("apart", "pooled", "sybils", "colluders")


def pack_order(order: Order, node: int) -> RecordDict:
    """Here and in a reply, what is empty is left out, since each of Flower's objects costs a fast round some time."""
    assignments = dict(enumerate(order.assignments))
    parts = {index: each.coordinates for index, each in assignments.items() if each.coordinates is not None}
    clients = {str(index): each.clients for index, each in assignments.items()}
    roles = {role: members for role in _ROLES if len(members := getattr(order, role))}
    content = RecordDict()
    content["turn"] = ConfigRecord({"round": order.round, "wave": order.wave, "clip": order.clip or 0.0, "node": node})
    content["weights"] = pack_tensors({index: each.weights for index, each in assignments.items()})
    content["clients"] = _pack(clients | roles)
    if parts:
        content["coordinates"] = pack_tensors(parts)
    if order.request is not None:
        content["request"] = pack_request(order.request)
    return content


def unpack_order(content: RecordDict) -> tuple[Order, int]:
    turn, arrays = cast(dict[str, Any], content["turn"]), content.array_records
    weights, parts = unpack_tensors(arrays["weights"]), unpack_tensors(arrays.get("coordinates", {}))
    clients = _unpack(arrays["clients"])
    roles = {role: clients.get(role, nobody()) for role in _ROLES}
    assignments = tuple(Assignment(weights[index], clients[index], parts.get(index)) for index in weights)
    request = unpack_request(content.config_records["request"]) if "request" in content else None
    order = Order(turn["round"], assignments, wave=turn["wave"], clip=turn["clip"] or None, request=request, **roles)
    return order, turn["node"]


def pack_reply(reply: Reply, sparse: bool) -> RecordDict:
    diagnostics, content = reply.diagnostics, RecordDict()
    training = {"loss": diagnostics.loss, "records": diagnostics.records, "votes": reply.votes}
    content["total"] = pack_tensors({reply.node: reply.total}, sparse)
    content["turn"] = MetricRecord({**training, "absent": reply.absent.tolist(), "leaving": reply.leaving})
    content["events"] = MetricRecord(dict(diagnostics.events))
    if reply.apart:
        content["apart"] = pack_tensors(reply.apart, sparse)
    if reply.mail:
        content["mail"] = pack_mail(reply.mail)
    return content


def unpack_reply(content: RecordDict) -> Reply:
    turn, events = cast(dict[str, Any], content["turn"]), cast(dict[str, int], content["events"])
    arrays = content.array_records
    ((node, total),) = unpack_tensors(arrays["total"]).items()
    apart = {int(client): message for client, message in unpack_tensors(arrays.get("apart", {})).items()}
    diagnostics = Diagnostics(turn["loss"], turn["records"], Counter(dict(events)))
    mail = unpack_mail(content.config_records["mail"]) if "mail" in content else {}
    absent = np.array(turn["absent"], np.int64)
    return Reply(int(node), total, apart, diagnostics, turn["votes"], absent, turn["leaving"], mail)


def pack_tensors(tensors: Mapping[Any, Tensor], sparse: bool = False) -> ArrayRecord:
    """With `sparse`, a vector that is mostly zeros travels as indices and values."""
    return _pack({str(name): tensor.numpy(force=True) for name, tensor in tensors.items()}, sparse)


def unpack_tensors(record: Mapping[str, Array]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in _unpack(record).items()}


def _pack(arrays: Mapping[str, NDArray[Any]], sparse: bool = False) -> ArrayRecord:
    return ArrayRecord({name: _encode(array, sparse) for name, array in arrays.items()})


def _unpack(record: Mapping[str, Array]) -> dict[str, NDArray[Any]]:
    return {name: _decode(array) for name, array in record.items()}


def _encode(array: NDArray[Any], sparse: bool) -> Array:
    """As bare bytes. Flower's default, the npy format, would be a tenth of a fast round."""
    if sparse and 2 * len(indices := np.flatnonzero(array != 0)) < len(array):
        pairs = np.rec.fromarrays([indices, array[indices]], dtype=_pair(array.dtype.str))
        return Array(array.dtype.str, array.shape, "sparse", pairs.tobytes())
    return Array(array.dtype.str, array.shape, "raw", array.tobytes())


def _decode(array: Array) -> NDArray[Any]:
    if array.stype == "raw":
        return np.frombuffer(array.data, array.dtype).reshape(array.shape).copy()
    pairs, dense = np.frombuffer(array.data, _pair(array.dtype)), np.zeros(array.shape, array.dtype)
    dense[pairs["index"]] = pairs["value"]
    return dense


def _pair(values: str) -> np.dtype[Any]:
    return np.dtype([("index", "<u4"), ("value", values)])
