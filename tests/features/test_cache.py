import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from pictures import pictures

from fedpriv import UserError
from fedpriv.features import base
from fedpriv.features.base import extract


class Pixels:
    """Features that are the pixels themselves. It counts its batches."""

    batches = 0

    def __call__(self, dataset, recipe="pixels"):
        return extract(dataset, "pixels", recipe, lambda: self.transform)

    def transform(self, pixels):
        self.batches += 1
        return pixels.flatten(1)


def are_its_pixels(found, dataset):
    pairs = ((found.train, dataset.train), (found.test, dataset.test))
    return all(torch.equal(new.x, dataset.space.decode(old.x).flatten(1).half().float()) for new, old in pairs)


def test_only_the_inputs_change_and_they_are_no_longer_images():
    dataset = replace(pictures(), notes=("read",), leak="a cause")
    found = Pixels()(dataset)
    assert are_its_pixels(found, dataset)
    assert (found.space.shape, found.space.is_image, found.space.classes) == ((64,), False, 2)
    assert torch.equal(found.space.decode(found.train.x), found.train.x)
    assert (found.notes[0], found.leak) == ("read", "a cause")
    for name in ("y", "user", "group"):
        assert np.array_equal(getattr(found.test, name), getattr(dataset.test, name))


def test_another_split_computes_only_the_records_that_are_new():
    pixels, dataset = Pixels(), pictures(600)
    pixels(dataset)
    pixels.batches = 0
    split = replace(dataset, train=dataset.train.take(np.arange(599, 9, -1)), test=dataset.train.take(np.zeros(3, int)))
    assert are_its_pixels(pixels(split), split)
    assert pixels.batches == 0
    split.train.x[300, 0, 0, 0] *= -1
    assert are_its_pixels(pixels(split), split)
    assert pixels.batches == 1


def test_the_same_bytes_are_not_reused_under_another_recipe_shape_or_scale():
    dataset = pictures()
    origins = {Pixels()(dataset).train.origin}
    reshaped = pictures(shape=(1, 4, 16))
    rescaled = replace(dataset, space=replace(dataset.space, std=(0.125,)))
    for other, recipe in ((dataset, "new"), (reshaped, "pixels"), (rescaled, "pixels")):
        pixels = Pixels()
        origins.add(pixels(other, recipe).train.origin)
        assert pixels.batches
    assert len(origins) == 4


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_the_cache_is_private_and_says_where_it_is(cache, capsys):
    Pixels()(pictures())
    assert [path.stat().st_mode & 0o777 for path in (cache, *sorted(cache.rglob("*")))] == [0o700, 0o700, 0o600]
    assert str(cache) in capsys.readouterr().err


def test_a_write_that_fails_leaves_nothing(cache, monkeypatch):
    def fill_the_disk(tensors, path):
        path.write_bytes(b"half a file")
        raise OSError("No space left")

    monkeypatch.setattr("fedpriv.features.cache.save_file", fill_the_disk)
    with pytest.raises(UserError, match=r"No space left.*FEDPRIV_CACHE"):
        Pixels()(pictures())
    assert not list(cache.glob("*/*"))


def test_a_damaged_file_is_named(cache):
    Pixels()(pictures())
    (file,) = cache.glob("*/*")
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(UserError, match=file.name):
        Pixels()(pictures())


def test_every_batch_has_one_size():
    sizes = []
    extract(pictures(), "sizes", "", lambda: lambda pixels: sizes.append(len(pixels)) or pixels.flatten(1))
    assert sizes == [base.BATCH] * 2
