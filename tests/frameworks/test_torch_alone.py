"""What the record check and the cap on threads do where PyTorch is the only library."""

import sys

import pytest
import torch

from feedrate.agent.errors import UsageError
from feedrate.agent.loaders import thread_pools
from feedrate.agent.record_check.digest import OpaqueError
from feedrate.agent.record_check.fingerprints import fingerprints


@pytest.fixture(autouse=True)
def _alone(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "numpy", None)
    for name in ("numpy", "threadpoolctl", "cv2"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize(
    "held",
    [
        lambda values: values,
        lambda values: values.T.contiguous().T,
        lambda values: values.clone().requires_grad_(),
        lambda values: values.bfloat16(),
        lambda values: values.cfloat().conj(),
        lambda values: values.to_sparse(),
    ],
)
def test_a_tensors_records_are_the_same_in_any_batch_and_differ_from_each_other(held):
    values = torch.arange(12.0).reshape(3, 4)
    alone = [fingerprints(held(values[n : n + 1]), 1).rows for n in range(3)]
    assert fingerprints(held(values), 3).rows == b"".join(alone)
    assert len(set(alone)) == 3


def test_equal_bytes_of_another_type_or_shape_differ():
    zeros = torch.zeros(4)
    tensors = [zeros, zeros.int(), zeros.reshape(2, 2), torch.zeros(0), torch.zeros(2, 0)]
    assert len({fingerprints(each, 1) for each in tensors}) == len(tensors)


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_tensor_with_no_memory_of_its_own_is_opaque():
    masked = torch.masked.masked_tensor(torch.ones(3), torch.ones(3, dtype=torch.bool))
    with pytest.raises(OpaqueError, match="MaskedTensor"):
        fingerprints(masked, 3)


def test_the_cap_shows_only_the_calls_that_it_makes_and_needs_one(monkeypatch):
    assert thread_pools.code(1) == "torch.set_num_threads(1)"
    assert thread_pools.largest_pool() is None
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match="needs threadpoolctl"):
        thread_pools.require_cap()
