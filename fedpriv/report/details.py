"""What it takes to check or repeat a run: its size, time, settings and versions."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from fedpriv.report.arms import Arm
from fedpriv.report.blocks import Block, Cell, Heading, Section, Table
from fedpriv.report.settings import assignments, without_folders
from fedpriv.report.words import duration, span, volume


def time_section(arms: Sequence[Arm]) -> Section:
    header = ["Arm", "Clients", "Clients a round", "Records", "Parameters", "Rounds", "One round", "Whole run"]
    header += ["Sent", "Received"]
    caption = (
        "These are times of the simulation, not of a real network. One round is the median, evaluation left out. "
        "The whole run includes evaluation and attacks; for an attack on a finished run, it is that attack alone. "
        "Sent and received are what all clients together would move over the run."
    )
    return Section("Size, time and bytes", "", [Table(header, [_time_row(arm) for arm in arms], caption)])


def _time_row(arm: Arm) -> list[Cell]:
    sizes = [
        (each.federation.clients, each.federation.cohort, each.federation.records, each.federation.parameters)
        for each in arm.summaries
    ]
    counts = [*zip(*sizes, strict=True), [each.rounds for each in arm.summaries]]
    rounds = [each.round_seconds for each in arm.summaries if each.round_seconds is not None]
    return [
        Cell(arm.name),
        *(Cell(span(values, "{:,}".format)) for values in counts),
        Cell(duration(fmean(rounds)) if rounds else "n/a"),
        Cell(duration(fmean(each.seconds for each in arm.summaries))),
        _traffic_cell([each.bytes_up for each in arm.summaries]),
        _traffic_cell([each.bytes_down for each in arm.summaries]),
    ]


def _traffic_cell(repeats: Sequence[int | None]) -> Cell:
    counted = [size for size in repeats if size is not None]
    return Cell(volume(fmean(counted)) if counted else "n/a")


def settings_section(arms: Sequence[Arm]) -> Section:
    first = arms[0].settings
    shared = [key for key in first if all(key in arm.settings and arm.settings[key] == first[key] for arm in arms)]
    rows = [_listing("All arms" if len(arms) > 1 else "Settings", assignments(first, shared))]
    for arm in arms:
        if own := assignments(arm.settings, [key for key in arm.settings if key not in shared]):
            rows.append(_listing(arm.name, own))
    blocks: list[Block] = [Table(("Arm", "Settings"), rows, layout="listing")]

    summaries = [summary for arm in arms for summary in arm.summaries]
    noises = [
        f"{arm.name}: {span((each.privacy.noise_multiplier or 0 for each in arm.summaries), '{:.4g}'.format)}"
        for arm in arms
        if arm.privacy.noise_multiplier is not None
    ]
    read = [
        without_folders(note) for arm in arms if arm.shows_records for each in arm.summaries for note in each.data_notes
    ]
    facts = [
        *([_listing("Noise multiplier", noises)] if noises else []),
        *([_listing("Data, as read (may quote single records)", read)] if read else []),
        *([_listing("Notes", notes)] if (notes := [note for each in summaries for note in each.notes]) else []),
        _listing("Engine", (summary.federation.engine for summary in summaries)),
        _listing("Versions", (" ".join(pair) for summary in summaries for pair in summary.versions.items())),
    ]
    blocks += [Heading("As it ran"), Table(("What", "Value"), facts, layout="listing")]
    intro = (
        "The seeds are left out, since whoever knows them can subtract the noise. "
        "They are in each folder's config.yaml, so keep that file private."
    )
    return Section("Configuration", intro, blocks)


def _listing(name: str, items: Iterable[str]) -> list[Cell]:
    return [Cell(name), Cell(" · ".join(dict.fromkeys(items)))]
