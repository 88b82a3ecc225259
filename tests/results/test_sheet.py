import csv

import pandas as pd

from fedpriv.results.sheet import read_sheet, write_sheet

FORMULAS = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "  =1", "\t1", "\r=1", "'=1", "''-x", "\uff1d1", "-1.2 points"]
HARMLESS = ["-0.25", "-1e-05", "-3.5%", "-1,200", "a=1", "'quoted'", "NA", "", 'a,"b"', "a\r=1", "a\n=1", "病院"]


def test_only_formulas_are_marked_and_all_text_comes_back(tmp_path):
    texts, path = FORMULAS + HARMLESS, tmp_path / "table.csv"
    write_sheet(path, pd.DataFrame({"=name": texts, "r2": -0.5, "count": -3, "epsilon": None}))
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "r2", "count", "epsilon"]
    assert rows == [[f"'{text}" if text in FORMULAS else text, "-0.5", "-3", ""] for text in texts]
    assert read_sheet(path)["=name"].tolist() == texts
