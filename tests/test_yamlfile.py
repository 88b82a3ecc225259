from fedpriv.yamlfile import read_yaml, yaml_text


def test_what_is_written_reads_back_with_its_type(tmp_path):
    texts = ["1e-5", "1.5e3", "007", "yes", "null", "2024-01-31", "${home}", "???", "ε: 2", ""]
    content = {"texts": texts, "again": texts, "numbers": [1e-5, 1e22, 2.0, 2**127], "nothing": None}
    (tmp_path / "file").write_text(yaml_text(content), "utf-8")
    assert repr(read_yaml(tmp_path / "file")) == repr(content)


def test_an_exponent_makes_a_number_and_a_date_stays_text(tmp_path):
    (tmp_path / "file").write_text("a: &a {delta: 1e-5, path: 2024-01-31}\nb: {<<: *a, delta: 1.5e3}")
    assert read_yaml(tmp_path / "file") == {
        "a": {"delta": 1e-5, "path": "2024-01-31"},
        "b": {"delta": 1500, "path": "2024-01-31"},
    }
