"""A stand-in for a GPU, so that a CPU can check code that is meant for any device.

    with elsewhere() as gpu:
        model.to(gpu.device)(inputs.to(gpu.device)).sum().item()
    assert gpu.waits.total() == 1

Its tensors compute with the CPU's kernels and refuse what CUDA's refuse. It cannot show speed, memory, CUDA's rounding
or cuDNN's limits. It is not registered as torch's accelerator, so the other tests of a process see no change.
"""

import copy
import functools
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch
from torch.utils import backend_registration

# Of the device types in a CPU build, "lazy" is one that autograd serves without threads, streams or an accelerator.
DEVICE = torch.device("lazy", 0)
aten = torch.ops.aten

_FACTORIES = "empty empty_strided arange eye linspace logspace randperm tril_indices triu_indices scalar_tensor"
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.mv, aten.dot}
_COPIES = {aten.copy_, aten._to_copy}
# On CUDA these read a size, an error code or a range on the host, though torch has no tag that says so.
_UNTAGGED_WAITS = {aten._linalg_check_errors, aten._linalg_svd, aten._linalg_eigh, aten.linalg_lstsq, aten.histc}
_WAIT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_TORCH = str(Path(torch.__file__).parent)


@dataclass
class Meter:
    """What the device was asked, counted by the `file:line` that asked."""

    device: torch.device = DEVICE
    waits: Counter = field(default_factory=Counter)  # the host needed a value
    uploads: Counter = field(default_factory=Counter)  # blocking copies to the device, for which CUDA waits too
    work: Counter = field(default_factory=Counter)  # every operation


_meters: list[Meter] = []
_generator = torch.Generator()  # as on CUDA, seeding the CPU's generator does not seed the device's


@contextmanager
def elsewhere():
    """The stand-in, for the block. Gives its `Meter`."""
    _register()
    optimizers = sys.modules["torch.optim.optimizer"]
    fusing = [*optimizers._get_fused_kernels_supported_devices(), DEVICE.type]
    _meters.append(meter := Meter())
    try:
        with mock.patch.object(optimizers, "_get_fused_kernels_supported_devices", lambda: fusing):
            yield meter
    finally:
        _meters.pop()


class _Remote(torch.Tensor):
    """A tensor that reports the stand-in as its device, and keeps its values in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        self = cls._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})

    # With these two, `Module.to` keeps each parameter's identity, and so its ties.
    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return _Remote(inner["host"])

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, value):
        if isinstance(value, _Remote):
            torch.Tensor.data.__set__(self, value)
            self.host = value.host
        else:
            torch.utils.swap_tensors(self, torch.nn.Parameter(value, self.requires_grad))

    def __deepcopy__(self, memo):
        if not self.is_leaf:
            raise RuntimeError("Only leaves of a graph support the deepcopy protocol")
        twin = _Remote(copy.deepcopy(self.host, memo)).requires_grad_(self.requires_grad)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __repr__(self):
        return f"{self.host!r} on {DEVICE}"

    def data_ptr(self):
        return self.host.data_ptr()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()


def _run(op, *args, **kwargs):
    """One operation, on the tensors' hosts."""
    flat = [each for value in (*args, *kwargs.values()) for each in (value if type(value) is list else [value])]
    _check(op, args, flat)
    is_copy = op is aten.copy_.default
    leaves = (args[0].device if is_copy else kwargs.get("device") or DEVICE).type != DEVICE.type
    _count(op, args, kwargs, leaves)
    if "device" in kwargs and not leaves:
        kwargs["device"] = torch.device("cpu")
    with _own_generator() if torch.Tag.nondeterministic_seeded in op.tags else nullcontext():
        result = op(*_map(_host, args), **{name: _map(_host, value) for name, value in kwargs.items()})
    if leaves:
        return result
    given = {id(_host(each)): each for each in flat} if op._schema.is_mutable else {}
    return _map(lambda host: _reshaped(given[id(host)]) if id(host) in given else _Remote(host), result)


def _host(tensor):
    return tensor.host if type(tensor) is _Remote else tensor


def _map(change, value):
    if isinstance(value, list | tuple):
        return type(value)([_map(change, each) for each in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _reshaped(tensor):
    """The tensor, after an operation in place that may have changed its host's shape."""
    host = _host(tensor)
    if (tensor.shape, tensor.stride()) != (host.shape, host.stride()):
        torch.Tensor.data.__set__(tensor, _Remote(host))
    return tensor


def _check(op, args, flat):
    if "mkldnn" in op.name() or "nnpack" in op.name():
        raise NotImplementedError(f"Could not run '{op.name()}' with arguments from the '{DEVICE.type}' backend.")
    if any(isinstance(each, torch.Generator) for each in flat):
        raise RuntimeError(f"Expected a '{DEVICE.type}' device type for generator but found 'cpu'")
    if op.overloadpacket in _PRODUCTS and not args[0].is_floating_point():
        raise NotImplementedError(f"{op} is not implemented for {args[0].dtype} on this device")
    if op.overloadpacket in _COPIES:
        return
    local = [each for each in flat if isinstance(each, torch.Tensor) and not isinstance(each, _Remote)]
    if op.overloadpacket in _INDEXING:
        if not isinstance(args[0], _Remote):
            raise RuntimeError(f"{op}: indices and values should be on the cpu, as the indexed tensor is")
        local = [each for each in local if not any(each is index for index in args[1])]
    written = op._schema.is_mutable and any(each is args[0] for each in local)
    if written or any(each.dim() for each in local):
        raise RuntimeError(f"{op}: Expected all tensors to be on the same device, but found {DEVICE} and cpu!")


def _count(op, args, kwargs, leaves):
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((__file__, _TORCH)):
        frame = frame.f_back
    place = f"{'/'.join(frame.f_code.co_filename.split('/')[-3:])}:{frame.f_lineno}"
    if op.overloadpacket in _INDEXING:
        indices = [each for each in args[1] if each is not None]
        waits = any(each.dtype == torch.bool and isinstance(each, _Remote) for each in indices)
        uploads = any(not isinstance(each, _Remote) for each in indices)
    elif op is aten.copy_.default:
        waits, uploads = leaves, not isinstance(args[1], _Remote) and not any(args[2:])
    else:
        tagged = bool(_WAIT_TAGS.intersection(op.tags)) and kwargs.get("output_size") is None
        waits = tagged or op.overloadpacket in _UNTAGGED_WAITS or (leaves and op is aten._to_copy.default)
        uploads = False
    for meter in _meters:
        meter.work[place] += 1
        if waits:
            meter.waits[place] += 1
        if uploads:
            meter.uploads[place] += 1


@contextmanager
def _own_generator():
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(_generator.get_state())
        yield
        _generator.set_state(torch.get_rng_state())


class _Module(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to CUDA. `torch.get_device_module(device)` finds it."""

    def manual_seed(self, seed):
        _generator.manual_seed(seed)

    manual_seed_all = manual_seed

    def get_rng_state(self, device=None):
        return _generator.get_state()

    def set_rng_state(self, state, device=None):
        _generator.set_state(state)


@functools.cache
def _register():
    torch._register_device_module(DEVICE.type, _Module())
    torch._register_device_module("privateuseone", _Module())  # the name by which `torch.manual_seed` reaches it
    library = torch.library.Library("aten", "IMPL")
    for packet in (getattr(aten, name) for name in _FACTORIES.split()):
        for op in (getattr(packet, name) for name in packet.overloads()):
            if any(each.name == "device" for each in op._schema.arguments):
                library.impl(op, functools.partial(_run, op), "Lazy")
    # `torch.tensor` copies by this one, past `__torch_dispatch__`.
    library.impl("_copy_from", lambda source, to, *_: _run(aten.copy_.default, to, source), "Lazy")
    return library  # the cache keeps it alive
