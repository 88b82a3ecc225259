"""The examples of docs/scripting.md run as they are written, and show what the page says."""

from manual import blocks_of, run_examples

import fedpriv


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.setattr("fedpriv.report.page.SECTIONS", ())  # the charts would be most of the time
    run_examples(blocks_of("scripting.md"), tmp_path, monkeypatch)
    summaries = [run.summary for folder in (tmp_path / "runs").iterdir() for run in fedpriv.load(folder).runs]

    def having(attack):
        return next(summary for summary in summaries if attack in summary.attacks)

    assert having("Ratio").attacks["Ratio"]["exact_recall"] == 1
    assert having("Ratio").attacks["Confidence"]["targets"] > 100
    assert having("Norms").attacks["Norms"]["turns"] == 3 and having("Norms").privacy.epsilon <= 2
    mixed = having("malicious")
    assert mixed.attacks.keys() == {"planted", "curious", "malicious", "by_loss", "by_confidence"}
    assert mixed.attacks["malicious"]["exact_recall"] == 1 and len(mixed.parties["planted"]) == 5
    assert {summary.privacy.vouched_by for summary in summaries} == {None, "Blur", "Laplace"}
