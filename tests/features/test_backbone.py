import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from pictures import pictures
from safetensors.torch import load_file, save_file
from torch.nn import functional

from fedpriv import UserError
from fedpriv.features import Backbone
from fedpriv.rng import Key

transformers = pytest.importorskip("transformers")

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]


def save(folder, kind="resnet", seed=0):
    """A tiny classifier with random weights, saved as the hub's are."""
    with Key.from_seed(seed).as_torch_default():
        if kind == "resnet":
            config = transformers.ResNetConfig(
                embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
            )
            model = transformers.ResNetForImageClassification(config)
        else:
            sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
            model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, image_size=8, patch_size=4))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return model.eval()


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(("kind", "colors"), [("resnet", 3), ("resnet", 1), ("vit", 3)])
def test_the_features_are_what_the_classifiers_head_reads(tmp_path, kind, colors):
    model, dataset, read = save(tmp_path / kind, kind), pictures(5, (colors, 8, 8)), []
    model.classifier.register_forward_pre_hook(lambda module, inputs: read.append(inputs[0].detach().flatten(1)))
    for pixels in dataset.space.decode(dataset.train.x):
        resized = functional.interpolate(pixels.expand(1, 3, 8, 8), 16, mode="bicubic")
        inputs = (resized - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
        model(inputs, **({"interpolate_pos_encoding": True} if kind == "vit" else {}))
    expected = functional.layer_norm(torch.cat(read), (16,))
    for precision, error in (("float32", 2e-3), ("bfloat16", 0.1)):
        found = Backbone(model=str(tmp_path / kind), size=16, precision=precision).apply(dataset)
        np.testing.assert_allclose(found.train.x, expected, atol=error)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_records_features_do_not_depend_on_the_others(folder, tmp_path, monkeypatch, precision):
    """The network has batch norm, which must use its stored statistics."""
    backbone, dataset, rows = Backbone(model=str(folder), size=16, precision=precision), pictures(), np.array([39, 3])
    among_all = backbone.apply(dataset).train.x
    monkeypatch.setenv("FEDPRIV_CACHE", str(tmp_path / "empty"))
    few = replace(pictures(1, seed=1), train=dataset.train.take(rows))
    assert torch.equal(backbone.apply(few).train.x, among_all[rows])


def test_the_cache_follows_the_weights_and_the_size_but_not_the_folders_name(folder, cache):
    def features(path, size=16):
        return Backbone(model=str(path), size=size).apply(pictures()).train.x

    first, moved = features(folder), folder.rename(folder.with_name("moved"))
    assert torch.equal(features(moved), first)
    assert len(list(cache.iterdir())) == 1
    assert not torch.equal(features(moved, 24), first)
    save(moved, seed=1)
    assert not torch.equal(features(moved), first)


def test_a_name_goes_to_the_hub(folder, monkeypatch):
    def download(name, allow_patterns):
        if name != "someone/tiny":
            raise OSError("404")
        return str(folder)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert Backbone(model="someone/tiny", size=16).apply(pictures()).space.shape == (16,)
    with pytest.raises(UserError, match=r"features\.model: someone/else is no folder.*404"):
        Backbone(model="someone/else").apply(pictures())


def change_weights(change):
    return lambda folder: save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("text"), "cannot load"),
        (lambda folder: (folder / "config.json").write_text("{}"), "cannot load"),
        (lambda folder: (folder / "preprocessor_config.json").write_text("{}"), "no image_mean"),
        (change_weights(lambda all: {key: all[key] for key in all if "embedder" not in key}), "lacks embedder"),
        (change_weights(lambda all: {key: all[key] * torch.nan for key in all}), "not finite"),
    ],
)
def test_a_broken_model_is_refused(folder, damage, words):
    damage(folder)
    with pytest.raises(UserError, match=words):
        Backbone(model=str(folder), size=16).apply(pictures())


def test_unfit_images_and_a_missing_library_are_refused(tmp_path, monkeypatch):
    save(tmp_path / "vit", "vit")
    with pytest.raises(UserError, match=r"features\.size=2"):
        Backbone(model=str(tmp_path / "vit"), size=2).apply(pictures())
    with pytest.raises(UserError, match="not 2 channels"):
        Backbone(model=str(tmp_path / "vit")).apply(pictures(shape=(2, 8, 8)))
    monkeypatch.setattr("fedpriv.features.backbone.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"fedpriv\[backbone\]"):
        Backbone().apply(pictures())
