import numpy as np
import pytest
import torch
from PIL import Image
from tabular import assert_same_records
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from fedpriv.data import TorchData
from fedpriv.errors import UserError

RNG = np.random.default_rng(0)
BYTES = torch.from_numpy(RNG.integers(256, size=(60, 3, 6, 5), dtype=np.uint8))
X, Y = torch.from_numpy(RNG.normal(size=(60, 7, 2))).float(), torch.arange(60) % 3


class Items(Dataset):
    def __init__(self, make, count=60):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, at):
        return self.make(at)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y.tolist(), strict=True)


def test_tensors_keep_their_shape_and_values():
    data = TorchData(train=TensorDataset(X[:40], Y[:40], Y[:40] + 7), test=TensorDataset(X[40:], Y[40:])).load()
    assert (data.space.shape, data.space.classes, data.space.is_image) == ((7, 2), 3, False)
    assert torch.equal(data.train.x, X[:40])
    assert data.train.user.tolist() == (data.train.y + 7).tolist()
    assert_same_records(TorchData(train=Stream()).load(), TorchData(train=TensorDataset(X, Y)).load())


@pytest.mark.parametrize(
    ("make", "keys"),
    [
        (lambda at: BYTES[at], {}),
        (lambda at: Image.fromarray(BYTES[at].permute(1, 2, 0).numpy()), {}),
        (lambda at: BYTES[at] / 255, {}),
        (lambda at: (BYTES[at] / 255 - 0.4) / 0.2, {"mean": 0.4, "std": 0.2}),
    ],
)
def test_images_in_any_form_decode_to_their_pixels(make, keys):
    items = Items(lambda at: (make(at), at % 3))
    data = TorchData(train=items, test=items, **keys).load()
    assert data.space.is_image
    torch.testing.assert_close(data.space.decode(data.train.x), BYTES / 255)


def test_tokens_and_numbers_to_predict():
    items = TensorDataset(BYTES[:, 0, 0].long(), X[:, 0, :1])
    data = TorchData(train=items, test=items, vocabulary=256).load()
    assert (data.space.vocabulary, data.space.classes, data.train.x.dtype) == (256, 0, torch.int64)
    torch.testing.assert_close(data.train.y * data.space.label_spread + data.space.label_center, X[:, 0, 0])


def test_a_random_transform_is_the_same_on_each_load():
    choice = TorchData(train=Items(lambda at: (torch.rand(4), at % 2)))
    assert_same_records(choice.load(), choice.load())


@pytest.mark.parametrize(
    ("items", "keys", "message"),
    [
        (Items(lambda at: {"x": X[at]}), {}, "item 0 is a dict"),
        (Items(lambda at: (torch.zeros(1 + at), 0)), {}, "item 1 has shapes"),
        (Items(lambda at: (X[at], 0), 0), {}, "no items"),
        (Items(lambda at: (X[0], 0), 10**12), {}, "the limit is"),
        (TensorDataset(X / 0, Y), {}, "inf in row 0"),
        (TensorDataset(X, X[:, 0]), {}, "one value for each record"),
        (TensorDataset(BYTES.long(), Y), {}, r"set data\.vocabulary"),
        (TensorDataset(BYTES.long(), Y), {"vocabulary": 9}, "from 0 to 8"),
        (TensorDataset(BYTES.float(), Y), {"mean": 0.5}, "transform's own"),
    ],
)
def test_faults_are_named(items, keys, message):
    with pytest.raises(UserError, match=message):
        TorchData(train=items, **keys).load()
