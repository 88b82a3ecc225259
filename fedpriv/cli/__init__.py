"""The `fedpriv` command. Whatever needs torch is imported late, so that `--help` and `list` answer at once."""

import argparse
import gc
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from fedpriv.cli.listing import listing
from fedpriv.errors import RunError, UserError


def main(arguments: Sequence[str] | None = None) -> int:
    sys.path.append("")  # so that `_target_` finds a module in the current folder, as under `python -m`
    parser = _parser()
    # Settings may stand on both sides of -m.
    options, rest = parser.parse_known_args(arguments)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a plain `kill` ends a run as Ctrl-C does
    try:
        if options.command == "list":
            print(listing(parser.parse_args(arguments).key))
            return 0
        with _lasting() if arguments is None else nullcontext():
            from fedpriv.cli import commands

        return commands.dispatch(options, [*options.settings, *rest])
    except (UserError, RunError) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt as error:
        print("Interrupted.", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
        if arguments is None:
            gc.freeze()  # the process is about to end, and would spend up to a second on collecting


@contextmanager
def _lasting() -> Iterator[None]:
    """What the block makes is never searched for garbage. The imports make many objects, and nearly all stay."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "fedpriv",
        description="Simulate federated learning under differential privacy, and attack it.",
        epilog="Try: fedpriv run privacy=central privacy.epsilon=2 clients=1000 server=readout",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text)

    run = add("run", "train one federation, or the arms of scenario=NAME_OR_FILE")
    audit = add("audit", "run, then measure epsilon with canaries; exits with status 3 if that rejects the claim")
    for command in (run, audit):
        command.add_argument("-m", "--multirun", action="store_true", help="a run for each combination of key=a,b,c")
    budget = add("budget", "the noise for an epsilon, or the epsilon for a noise, with no training")
    attack = add("attack", "attack the updates that a finished run recorded")
    resume = add("resume", "finish a run, scenario or sweep that was stopped")
    for command in (attack, resume):
        command.add_argument("folder", metavar="RUN")
    for command in (run, audit, budget, attack, resume):
        command.add_argument("settings", nargs="*", metavar="key=value", help="`fedpriv list` shows the choices")
    compare = add("compare", "one report over finished runs, scenarios and sweeps")
    compare.add_argument("settings", nargs="+", metavar="RUN", help="a folder; out=FOLDER says where the report goes")
    listed = add("list", "the scenarios, with what each asks, needs and takes, and the named choices")
    listed.add_argument("key", nargs="?", metavar="KEY", help="only this key's, such as scenario or server")
    return parser
