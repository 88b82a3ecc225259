"""Orders, replies and clients' memory as the content of Flower messages."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.federation.messages import Assignment, Diagnostics, Order, Reply
from fedpriv.flower.mail import pack_mail, pack_request, unpack_mail, unpack_request


def pack_order(order: Order, node: int) -> RecordDict:
    assignments = dict(enumerate(order.assignments))
    parts = {index: each.coordinates for index, each in assignments.items() if each.coordinates is not None}
    return RecordDict(
        {
            "turn": ConfigRecord({"round": order.round, "wave": order.wave, "clip": order.clip or 0.0, "node": node}),
            "weights": pack_tensors({index: each.weights for index, each in assignments.items()}),
            "coordinates": pack_tensors(parts),
            "clients": _pack({str(index): each.clients for index, each in assignments.items()}),
            "roles": _pack({role: getattr(order, role) for role in ("apart", "pooled", "sybils", "colluders")}),
            **({} if order.request is None else {"request": pack_request(order.request)}),
        }
    )


def unpack_order(content: RecordDict) -> tuple[Order, int]:
    turn, arrays = cast(dict[str, Any], content["turn"]), content.array_records
    weights, parts = unpack_tensors(arrays["weights"]), unpack_tensors(arrays["coordinates"])
    clients, roles = _unpack(arrays["clients"]), _unpack(arrays["roles"])
    assignments = tuple(Assignment(weights[index], clients[index], parts.get(index)) for index in weights)
    request = unpack_request(content.config_records["request"]) if "request" in content else None
    order = Order(turn["round"], assignments, wave=turn["wave"], clip=turn["clip"] or None, request=request, **roles)
    return order, turn["node"]


def pack_reply(reply: Reply, sparse: bool) -> RecordDict:
    diagnostics = reply.diagnostics
    return RecordDict(
        {
            "total": pack_tensors({reply.node: reply.total}, sparse),
            "apart": pack_tensors(reply.apart, sparse),
            "training": MetricRecord({"loss": diagnostics.loss, "records": diagnostics.records, "votes": reply.votes}),
            "events": MetricRecord(dict(diagnostics.events)),
            "attendance": ConfigRecord({"absent": reply.absent.tolist(), "leaving": reply.leaving}),
            "mail": pack_mail(reply.mail),
        }
    )


def unpack_reply(content: RecordDict) -> Reply:
    ((node, total),) = unpack_tensors(content.array_records["total"]).items()
    apart = {int(client): message for client, message in unpack_tensors(content.array_records["apart"]).items()}
    training, events = cast(dict[str, Any], content["training"]), cast(dict[str, int], content["events"])
    diagnostics = Diagnostics(training["loss"], training["records"], Counter(dict(events)))
    attendance = cast(dict[str, Any], content["attendance"])
    absent, mail = np.array(attendance["absent"], np.int64), unpack_mail(content.config_records["mail"])
    return Reply(int(node), total, apart, diagnostics, training["votes"], absent, attendance["leaving"], mail)


def pack_tensors(tensors: Mapping[Any, Tensor], sparse: bool = False) -> ArrayRecord:
    """With `sparse`, a vector that is mostly zeros travels as indices and values."""
    return _pack({str(name): tensor.numpy(force=True) for name, tensor in tensors.items()}, sparse)


def unpack_tensors(record: ArrayRecord) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in _unpack(record).items()}


def _pack(arrays: Mapping[str, NDArray[Any]], sparse: bool = False) -> ArrayRecord:
    return ArrayRecord({name: _encode(array, sparse) for name, array in arrays.items()})


def _unpack(record: ArrayRecord) -> dict[str, NDArray[Any]]:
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
