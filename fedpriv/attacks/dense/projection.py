"""Peeling without deltas, for when several local steps, dropout or clipping have made them unpredictable.

Project the known records out of every row. Rows that hold one and the same unknown record are then parallel. They
show all of it but its part along each known record, and that part is plain in a row which the known one left shut.
"""

import torch
from torch.nn import functional

from fedpriv.attacks.dense.isolation import first_of_each, label, on_grid, ratios, same
from fedpriv.attacks.dense.rows import Found, Rows, with_one
from fedpriv.attacks.guess import most_records


def peel_blindly(rows: Rows, known: Found) -> Found:
    """Further verified records. Only images offer a check that needs no deltas."""
    passage, values = rows.passage, known.values
    if not (len(known) and passage.quantised and rows.anatomy.gated):
        return rows.nothing
    neurons = rows.gradient.any(1).nonzero()[:, 0]
    gradient = functional.normalize(rows.gradient[neurons], eps=1e-300)
    while len(values) < min(most_records(rows.recipe), values.shape[1]):
        records = with_one(values)
        parts = torch.linalg.solve(
            records @ records.T + 1e-12 * torch.eye(len(records)).to(records), records @ gradient.T
        ).T
        rest = gradient - parts @ records
        live = rest.norm(dim=1) > 1e-4
        neurons, gradient, parts, rest = neurons[live], gradient[live], parts[live], rest[live]
        unit = functional.normalize(rest)
        parallel = (unit @ unit.T).abs() > 1 - 1e-6
        outputs = rows.outputs(values)[:, neurons].T
        candidates = [records[:0]]
        for leader in (first_of_each(parallel) & (parallel.sum(1) > 1)).nonzero()[:, 0]:
            group = parallel[leader]
            shown = parts[group] / (rest[group] @ unit[leader])[:, None]
            # The row that each known record was furthest from opening, or else what most rows agree on.
            guesses = torch.stack([shown.gather(0, outputs[group].argmin(0)[None])[0], shown.median(0).values])
            candidates.append(unit[leader] + guesses @ records)
        new = ratios(torch.cat(candidates))
        new = passage.rounded(new[on_grid(new, passage)])
        new = new[first_of_each(same(new, new, passage)) & ~same(new, values, passage).any(1)]
        if not len(new):
            break
        values = torch.cat([values, new])
    if len(values) == len(known):
        return rows.nothing
    return Found(values, label(rows, rows.gradient, values))[len(known) :]
