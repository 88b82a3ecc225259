"""Who pays: the released model by class, group and client, and beside it each client's own models (Yu et al. 2020).

All of it comes from private records without noise. It goes to the experimenter, and into no party's view.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from fedpriv.engine import Group, Rule, engine_for
from fedpriv.experiment.running.evaluation import mark, predict
from fedpriv.experiment.running.training import Trained
from fedpriv.experiment.staging.exams import Exam, exam_for
from fedpriv.experiment.staging.setup import Setup
from fedpriv.models import measure_statistics
from fedpriv.privacy.sampling import shuffled_batches
from fedpriv.privacy.workload import Floats, Ints
from fedpriv.results.breakdown import Breakdown, Part
from fedpriv.scoring.breakdown import Columns, by_name
from fedpriv.space import Space

_GATHERED = 5000  # records that are copied at once


def break_down(setup: Setup, trained: Trained) -> Breakdown:
    world, marks = setup.world, trained.evaluation.marks
    space, test = world.dataset.space, world.dataset.test
    tables: dict[Part, Columns] = {}
    if not space.is_regression:
        tables["class"] = by_name(marks, test.y.numpy(), regression=False)
        if space.class_names:
            tables["class"]["name"] = np.array(space.class_names)[tables["class"]["name"]]
    if test.group is not None:
        tables["group"] = by_name(marks, test.group, space.is_regression)
    exam = exam_for(world.config, world.dataset, world.dealt)
    if exam is None:
        return Breakdown(tables)
    tables["client"] = exam.table(marks[exam.rows] if exam.records is test else _sit(trained.model, exam, space))
    if world.config.personal.models:
        tables["personal"] = _personal(setup, trained.model, exam, tables["client"])
    return Breakdown(tables, exam.basis)


def _sit(model: nn.Module, exam: Exam, space: Space) -> Floats:
    x, y = exam.records.x, exam.records.y
    pieces = torch.from_numpy(exam.rows).split(_GATHERED)
    return np.concatenate([mark(predict(model, x[rows]), y[rows], space) for rows in pieces])


def _personal(setup: Setup, released: nn.Module, exam: Exam, scored: Columns) -> Columns:
    world, personal = setup.world, setup.world.config.personal
    # The arms of a repeat compare the same clients, but for any whose records a game took out.
    order = world.shared_key.child("personal").generator().permutation(len(scored["name"]))
    chosen = np.sort(order[setup.node.holdings.sizes[scored["name"][order]] > 0][: personal.clients])
    table = {name: column[chosen] for name, column in scored.items()}
    recipes = {
        "local": (world.model, personal.local_epochs, personal.local_lr),
        "fine_tuned": (released, personal.tune_epochs, personal.tune_lr),
    }
    for name, recipe in recipes.items():
        columns = {"score": name, "low": f"{name}_low", "high": f"{name}_high"}
        table |= {column: np.full(len(chosen), np.nan) for column in columns.values()}
        for index, model in _train_each(setup, table["name"], *recipe):
            own = exam.only(table["name"][index])
            found = own.table(_sit(model, own, world.dataset.space))
            for key, column in columns.items():
                table[column][index] = found[key].item()
    return table


def _train_each(
    setup: Setup, clients: Ints, start: nn.Module, epochs: int, lr: float
) -> Iterator[tuple[int, nn.Module]]:
    """Plain SGD for all of them as one cohort. A model is valid until the next, and one that diverged is left out."""
    world, node = setup.world, setup.node
    groups = []
    for client in clients.tolist():
        rows, key = node.holdings.rows_of(client), world.shared_key.child("personal", client)
        batch = min(world.config.personal.batch_size, len(rows))
        groups.append(Group(shuffled_batches(rows, len(rows), batch, epochs * math.ceil(len(rows) / batch), key), key))
    weights, model = world.layout.read(start), copy.deepcopy(start).eval()
    engine = engine_for(*world.placed(), loss=world.loss)  # the algorithm's may not be SGD
    for updates in replace(node, engine=engine, plan=replace(node.plan, rule=Rule(lr))).train(weights, groups):
        for position, index in enumerate(updates.groups.tolist()):
            own = weights - updates.full(torch.tensor([position]))[0].cpu()
            if own.isfinite().all():
                world.layout.write(model, own)
                measure_statistics(model, node.records.x, node.holdings.rows_of(int(clients[index])))
                yield index, model
