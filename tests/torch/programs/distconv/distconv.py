"""A stand-in with the names that layermem looks for in LBANN's DistConv. It splits by height; halos are zeros."""

import types

import torch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten


def forward_halo_exchange(tensor):
    received = [torch.zeros_like(tensor[:, :, :1]) for _ in "ab"]
    return torch.cat([received[0], tensor, received[1]], 2)


def backward_halo_exchange(tensor):
    return tensor[:, :, 1:-1].add_(torch.zeros_like(tensor[:, :, :1]))


class DCTensor(torch.Tensor):
    _tensor_with_halo = None

    def __new__(cls, local):
        shard = cls._make_wrapper_subclass(cls, local.shape, strides=local.stride(), dtype=local.dtype)
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        shard._tensor = local
        shard._parallel_strategy = types.SimpleNamespace(num_shards=(ranks,), shard_dim=(2,), shard_ind=[rank])
        return shard

    def to_ddp(self):
        raise NotImplementedError

    def to_replicate(self):
        return Replicate.apply(self)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is not torch.nn.functional.pad:
            return torch._C._disabled_torch_function_impl(function, types, args, kwargs or {})
        # Circular padding wraps the width here, and leaves the height to the exchange.
        wrapped = torch.cat([args[0][..., -1:], args[0], args[0][..., :1]], -1)
        wrapped._is_periodic = (True,)
        return wrapped

    @classmethod
    def __torch_dispatch__(cls, function, _, args, kwargs=None):
        plain = list(tree_map_only(cls, lambda shard: shard._tensor, args))
        if function is aten.convolution.default:
            plain[0] = args[0]._tensor_with_halo = forward_halo_exchange(plain[0])
            args[0]._tensor, plain[4] = plain[0][:, :, 1:-1], [0, plain[4][1]]
        if function is aten.convolution_backward.default:
            plain[1], plain[5] = args[1]._tensor_with_halo, [0, plain[5][1]]
            to_input, *to_weights = function(*plain)
            return to_input if to_input is None else cls(backward_halo_exchange(to_input)), *to_weights
        return tree_map_only(torch.Tensor, cls, function(*plain, **kwargs or {}))


class Replicate(torch.autograd.Function):
    @staticmethod
    def forward(_, shard):
        return torch.cat([shard._tensor] * torch.distributed.get_world_size(), 2)

    @staticmethod
    def backward(_, gradient):
        return DCTensor(gradient.chunk(torch.distributed.get_world_size(), 2)[0].contiguous())
