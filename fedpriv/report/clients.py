"""How the model serves each client, and whether a client would do better with a model of its own."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fedpriv.report.arms import Arm
from fedpriv.report.blocks import Block, Cell, Heading, Table
from fedpriv.report.measures import part_measure
from fedpriv.report.words import count, percent, span
from fedpriv.results.breakdown import Basis, Part

_BASES: dict[Basis | None, str] = {
    "held back": "each client is scored on some of its own records, which were held back from training.",
    "own test records": "each client is scored on its own records in the test set.",
    "unseen users": "the test set's users are other people than the clients, so these are the scores of newcomers.",
    "label mix": "each client is scored on the test set, with each class weighted by its share of the client's labels. "
    "That shows no difference between clients but their classes, and its count of records is the effective one.",
}


def blocks(arms: Sequence[Arm]) -> Iterator[Block]:
    if scored := _having("client", arms):
        header = ["Arm", "Scored on", "Worst tenth", "Median", "Best tenth", "Worst served"]
        caption = "".join(
            f"{str(basis).capitalize()}: {_BASES[basis]} "
            for basis in dict.fromkeys(arm.runs[0].breakdown.basis for arm in scored)
        )
        caption += (
            "The tenths begin at the 10th and 90th percentiles. With few records each, some of that spread is chance. "
            "The worst served is chosen by the kinder end of its interval, which does not allow for that choice."
        )
        yield Heading("By client", _measured(scored))
        yield Table(header, [_spread_row(arm) for arm in scored], caption)
    if compared := _having("personal", arms):
        header = ["Arm", "Global model", "Alone", "Fine-tuned", "Better off alone", "Better off fine-tuning"]
        caption = (
            "Means over clients. Alone, a client trains the initial model on its own records; fine-tuning starts from "
            "the global one. Neither adds noise, and both depend on the rates and epochs under “personal”. "
            "“Clearly” means that the client's two intervals do not overlap."
        )
        yield Heading("Was it worth taking part?", _measured(compared))
        yield Table(header, [_personal_row(arm) for arm in compared], caption)


def _having(part: Part, arms: Sequence[Arm]) -> list[Arm]:
    return [arm for arm in arms if all(len(run.breakdown.table(part)) for run in arm.runs)]


def _measured(arms: Sequence[Arm]) -> str:
    return " or ".join(dict.fromkeys(part_measure(arm.summaries[0]).name for arm in arms))


def _spread_row(arm: Arm) -> list[Cell]:
    tables, summary = [run.breakdown.table("client") for run in arm.runs], arm.summaries[0]
    first, basis, measure = tables[0], arm.runs[0].breakdown.basis, part_measure(summary)
    noun = "user" if basis == "unseen users" else "client"
    levels = (0.9, 0.5, 0.1) if summary.is_regression else (0.1, 0.5, 0.9)
    quantiles = np.mean([np.quantile(table.score, levels, method="nearest") for table in tables], axis=0)
    badness = [(table.low if summary.is_regression else -table.high).to_numpy() for table in tables]
    repeat = int(np.argmax([each.max() for each in badness]))
    worst = tables[repeat].iloc[int(badness[repeat].argmax())]
    who = f"{noun} {worst['name']:.0f}" + f" of repeat {arm.runs[repeat].repeat}" * (len(tables) > 1)
    who = who if arm.shows_records else f"one {noun}"
    each = span([first.records.min(), first.records.max()], "{:,}".format)
    return [
        Cell(arm.name),
        Cell(str(basis), [count(len(first), noun), f"records each: {each}"]),
        *(Cell(measure.text(value)) for value in quantiles),
        Cell(
            measure.text(worst.score),
            [measure.range(worst.low, worst.high), f"{who}, on {count(worst.records, 'record')}"],
        ),
    ]


def _personal_row(arm: Arm) -> list[Cell]:
    table, summary = pd.concat([run.breakdown.table("personal") for run in arm.runs]), arm.summaries[0]
    text = part_measure(summary).text
    means, shares = [], []
    for model in ("local", "fine_tuned"):
        score, low, high = (table[model + end] for end in ("", "_low", "_high"))
        lost = int(score.isna().sum())
        details = [f"{lost:,} diverged and are left out: lower the rate"] if lost else []
        means.append(Cell(text(score.mean()), details, "caution" if lost else "plain"))
        better = score < table.score if summary.is_regression else score > table.score
        clearly = high < table.low if summary.is_regression else low > table.high
        shares.append(Cell(f"{percent(better.mean())} of clients", [f"clearly: {percent(clearly.mean())}"]))
    size = count(len(table) / len(arm.runs), "client")
    return [Cell(arm.name, [size]), Cell(text(table.score.mean())), *means, *shares]
