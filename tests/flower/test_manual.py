"""The examples of docs/flower.md run as they are written."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import fedpriv
from fedpriv.cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "flower.md").read_text("utf-8")


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    names, runs = {"__name__": "example"}, []
    for language, title, code in re.findall(r'```(\w+)(?: title="(.+?)")?\n(.*?)```', PAGE, re.DOTALL):
        if title:
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(code)
        elif language == "bash":
            runs.append(f"run{len(runs)}")
            command = shlex.split(code.replace("\\\n", ""), comments=True)[1:]
            assert main([*command, "seed=0", f"out={runs[-1]}"]) == (3 if command[0] == "audit" else 0)
        elif language == "python":
            exec(code, names)

    curious, protected = (fedpriv.load(run).summary for run in runs[:2])
    assert curious.attacks["readout"]["exact_recall"] > 0.5
    assert protected.attacks["imprint"]["exact_recall"] == 0 and protected.privacy.unit == "user"
    assert names["result"].summary.attacks["readout"]["exact_recall"] > 0.5

    # A recording holds the truth of its own turn.
    main(["run", f"scenario={runs[0]}/config.yaml", "server=honest", "record.rounds=[1]", "out=recorded"])
    again = fedpriv.attack("recorded", server=fedpriv.Readout(victims=1)).summary
    assert again.attacks["readout"]["exact_recall"] == curious.attacks["readout"]["exact_recall"]

    with pytest.raises(fedpriv.UserError, match="has no 'batch_size'"):
        fedpriv.run(algorithm=fedpriv.FlowerApp(app="digits", run_config={"batch_size": 2}), clients=2)
    with pytest.raises(fedpriv.UserError, match="share a package name"):
        fedpriv.run(algorithm=fedpriv.FlowerApp(app=Path("digits").rename("other")), clients=2)
