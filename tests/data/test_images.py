import os
import pickle
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

from fedpriv.data import Cifar10, Cifar100, ImageFolder, download, prepare
from fedpriv.errors import UserError

RNG = np.random.default_rng(0)
PICTURES = RNG.integers(256, size=(40, 6, 4, 3), dtype=np.uint8)


def pixels(data, part):
    return (data.space.decode(part.x) * 255).round().permute(0, 2, 3, 1).numpy().astype(np.uint8)


def fill(root, rows=range(40)):
    for at in rows:
        (folder := root / ("cat", "train")[at % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PICTURES[at]).save(folder / f"{at:02}.png")
    return str(root)


def test_a_folder_for_each_class(tmp_path):
    fill(tmp_path)
    for name in (".DS_Store", "cat/Thumbs.db", "cat/._00.png", "cat/notes.txt"):
        (tmp_path / name).write_text("no image")
    data = ImageFolder(path=str(tmp_path)).load()
    assert (data.space.shape, data.space.class_names, data.leak) == ((3, 6, 4), ("cat", "train"), None)
    found = {
        x.tobytes(): y for part in (data.train, data.test) for x, y in zip(pixels(data, part), part.y, strict=True)
    }
    assert found == {x.tobytes(): at % 2 for at, x in enumerate(PICTURES)}
    assert "1 file(s) left out, as no image or in no class: cat/notes.txt" in " ".join(data.notes)


def test_a_private_image_changes_no_other(tmp_path):
    data = ImageFolder(path=fill(tmp_path)).load()
    at = next(at for at, x in enumerate(PICTURES) if np.array_equal(x, pixels(data, data.train)[0]))
    (path,) = tmp_path.glob(f"*/{at:02}.png")
    for change in (lambda: Image.new("L", (300, 200)).save(path), path.unlink):
        change()
        other = ImageFolder(path=str(tmp_path)).load()
        assert other.space == data.space
        assert torch.equal(other.test.x, data.test.x)
        assert {x.tobytes() for x in other.train.x.numpy()} >= {x.tobytes() for x in data.train.x.numpy()[1:]}


def test_a_test_folder_beside_or_apart(tmp_path):
    train, test = fill(tmp_path / "Train", range(30)), fill(tmp_path / "val", range(30, 40))
    for choice in (ImageFolder(path=str(tmp_path)), ImageFolder(path=train, test=test)):
        data = choice.load()
        assert np.array_equal(pixels(data, data.test), PICTURES[[30, 32, 34, 36, 38, 31, 33, 35, 37, 39]])
    (tmp_path / "val" / "dog").mkdir()
    with pytest.raises(UserError, match="folder for dog"):
        ImageFolder(path=str(tmp_path)).load()


def turned(path):
    exif = Image.Exif()
    exif[274] = 6  # to be shown a quarter turn clockwise
    Image.fromarray(np.rot90(PICTURES[0])).save(path, exif=exif)
    return PICTURES[0]


def paletted(path):
    image = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(6, 4))
    image.putpalette(PICTURES[0].tobytes())
    image.save(path, transparency=0)
    return np.where(np.arange(24).reshape(6, 4, 1) == 0, 255, PICTURES[0])


def half_clear(path):
    Image.new("RGBA", (4, 6), (0, 100, 255, 51)).save(path)
    return np.broadcast_to([204, 224, 255], (6, 4, 3))


def deep(path):
    Image.fromarray(PICTURES[0, ..., 0].astype(np.uint16) * 257).save(path)
    return PICTURES[0, ..., :1].repeat(3, 2)


def large(path):
    Image.new("CMYK", (400, 900), (255, 0, 255, 0)).save(path, "JPEG", quality=100)
    return np.broadcast_to([0, 255, 0], (6, 4, 3))


@pytest.mark.parametrize("write", [turned, paletted, half_clear, deep, large])
def test_an_image_reads_as_a_viewer_shows_it(tmp_path, write):
    fill(tmp_path / "train", range(2)), fill(tmp_path / "test", range(2))
    expected = write(tmp_path / "train" / "cat" / "00.png")
    data = ImageFolder(path=str(tmp_path)).load()
    assert np.array_equal(pixels(data, data.train)[0], expected)
    assert any("1 image(s)" in note for note in data.notes)


def test_size_and_channels_come_from_keys_or_the_test_images(tmp_path):
    assert ImageFolder(path=fill(tmp_path), size=(2, 3), channels=1).load().space.shape == (1, 2, 3)
    for path in tmp_path.glob("*/*"):
        Image.new("L", (200, 150)).save(path)
    assert ImageFolder(path=str(tmp_path)).load().space.shape == (1, 64, 64)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:60]), "truncated"),
        (lambda path: path.write_text("<html>"), "cannot identify"),
        (lambda path: Image.new("F", (4, 6)).save(path, "TIFF"), "32-bit"),
        (
            lambda path: Image.new("L", (4, 6)).save(
                path, "TIFF", append_images=[Image.new("L", (4, 6))], save_all=True
            ),
            "frames",
        ),
    ],
)
def test_a_bad_image_is_named(tmp_path, spoil, message):
    fill(tmp_path)
    spoil(tmp_path / "cat" / "00.png")
    with pytest.raises(UserError, match=rf"00\.png cannot be read.*{message}"):
        ImageFolder(path=str(tmp_path)).load()


def test_a_wrong_or_too_large_folder_is_named(tmp_path, monkeypatch):
    fill(tmp_path)
    monkeypatch.setattr(prepare, "SIZE_LIMIT", 1000)
    for path, message in [("absent", "as a folder"), ("cat", "no folder with images"), ("", "the limit is")]:
        with pytest.raises(UserError, match=message):
            ImageFolder(path=str(tmp_path / path)).load()


PLANES = RNG.integers(256, size=(12, 3072), dtype=np.uint8)  # red, then green, then blue
LABELS = np.arange(12, dtype=np.uint8) % 10


def python2(planes, labels):
    """The opcodes that Python 2 wrote for the published batches, where every string is bytes."""

    def string(content):
        return b"T" + len(content).to_bytes(4, "little") + content

    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\x01b\x87R"
    dtype = b"cnumpy\ndtype\nU\x02u1K\0K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    array = (
        empty + b"(K\x01K" + bytes([len(planes)]) + b"M\0\x0c\x86" + dtype + b"\x89" + string(planes.tobytes()) + b"tb"
    )
    numbers = b"](" + b"".join(b"K" + bytes([label]) for label in labels) + b"e"
    return b"\x80\x02}(" + string(b"data") + array + string(b"labels") + numbers + b"u."


def cifar10(root, version):
    (folder := root / "cifar-10-batches").mkdir()
    for at, name in enumerate(Cifar10.batches):
        planes, labels = PLANES[2 * at : 2 * at + 2], LABELS[2 * at : 2 * at + 2]
        content = np.column_stack([labels, planes]).tobytes() if version == ".bin" else python2(planes, labels)
        (folder / (name + version)).write_bytes(content)
    with tarfile.open(root / "packed.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    return folder


@pytest.mark.filterwarnings("ignore")
def test_the_python_2_sample_is_a_true_pickle():
    assert np.array_equal(pickle.loads(python2(PLANES, LABELS), encoding="bytes")[b"data"], PLANES)


@pytest.mark.parametrize("version", [".bin", ""])
def test_cifar10_from_its_folder_the_one_above_or_its_archive(tmp_path, version):
    for path in (cifar10(tmp_path, version), tmp_path, tmp_path / "packed.tar.gz"):
        data = Cifar10(path=str(path)).load()
        assert np.array_equal(pixels(data, data.train).transpose(0, 3, 1, 2).reshape(10, -1), PLANES[:10])
        assert data.train.y.tolist() + data.test.y.tolist() == LABELS.tolist()


def test_cifar100_takes_the_fine_labels(tmp_path):
    fine, batch = LABELS + 90, {b"data": PLANES, b"coarse_labels": LABELS.tolist()}
    for name in ("train", "test"):
        (tmp_path / name).write_bytes(pickle.dumps(batch | {b"fine_labels": fine.tolist()}, 4))
    pickled = Cifar100(path=str(tmp_path)).load()
    for name in ("train.bin", "test.bin"):
        (tmp_path / name).write_bytes(np.column_stack([LABELS, fine, PLANES]).tobytes())
    binary = Cifar100(path=str(tmp_path)).load()
    assert pickled.test.y.tolist() == binary.test.y.tolist() == fine.tolist()
    assert torch.equal(pickled.train.x, binary.train.x)


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (cifar10(tmp_path, "") / "test_batch").write_bytes(pickle.dumps({b"data": MakesAFolder()}))
    with pytest.raises(UserError, match=r"test_batch.*asks for \w+\.mkdir"):
        Cifar10(path=str(tmp_path)).load()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test_batch.bin", bytes(3072), "a record takes 3,073"),
        ("test_batch.bin", bytes([10] * 3073), "labels from 10 to 10"),
        ("test_batch", python2(PLANES, LABELS)[:-50], "not a CIFAR batch"),
        ("test_batch", python2(PLANES, LABELS[1:]), "for each label"),
    ],
    ids=range(4),
)
def test_a_bad_batch_is_named(tmp_path, name, content, message):
    (cifar10(tmp_path, name[10:]) / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        Cifar10(path=str(tmp_path)).load()


def test_a_wrong_path_or_a_cut_archive_is_named(tmp_path):
    cifar10(tmp_path, ".bin")
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "packed.tar.gz").read_bytes()[:-6])
    for choice, name, message in [
        (Cifar10, "cut.tar.gz", "cut short"),
        (Cifar10, "no", "not exist"),
        (Cifar100, "", "not hold"),
    ]:
        with pytest.raises(UserError, match=message):
            choice(path=str(tmp_path / name)).load()


def test_without_a_path_the_binary_archive_is_fetched_with_its_checksum(tmp_path, monkeypatch):
    cifar10(tmp_path, ".bin")
    (tmp_path / "packed.tar.gz").rename(tmp_path / "cifar-10-binary.tar.gz")
    asked = []
    monkeypatch.setattr(download, "download", lambda *arguments: asked.append(arguments) or tmp_path)
    assert len(Cifar10().load().train) == 10
    assert asked == [("cifar10", Cifar10.url, {"cifar-10-binary.tar.gz": f"md5:{Cifar10.md5}"})]
