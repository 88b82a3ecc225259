"""A run's record of its rounds, and its checkpoints.

A round that is played again releases the very same values, and so costs no privacy. A checkpoint therefore only saves
time, and any round after it is played again and held against its line in `rounds.jsonl`. A checkpoint comes into force
one round late, so that there is always such a round to show that it held everything.
"""

import time
from dataclasses import replace

from fedpriv.errors import UserError
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.running.origin import START_ANEW
from fedpriv.experiment.running.state import State
from fedpriv.results.checkpoint import UnreadableError, read_checkpoint, write_checkpoint
from fedpriv.results.files import move, sync, writing
from fedpriv.results.folder import NEXT_STATE, ROUNDS, STATE, Folder
from fedpriv.results.summary import RoundLine

_SPACING = 50  # times the cost of one, so that they take at most 2% of a run


class Journal:
    def __init__(self, folder: Folder, state: State, progress: Progress) -> None:
        self._folder, self._state, self._progress = folder, state, progress
        self._played = folder.recover_rounds()
        self._restored = 0  # rounds
        self._is_pending = False
        self._every = state.setup.world.config.checkpoint_seconds
        self._started = time.perf_counter()
        self._due = self._started + self._every

    @property
    def seconds(self) -> float:
        """Of the whole run, without whatever was lost."""
        return time.perf_counter() - self._started

    def restore(self) -> None:
        if not (self._played or (self._folder.path / STATE).exists()):
            return
        if reason := self._load():
            self._progress.note(f"Rounds 1 to {len(self._played)} are played again, at no cost in privacy: {reason}.")
        else:
            self._progress.note(f"Going on from the checkpoint after round {self._restored}.")

    def add(self, line: RoundLine) -> None:
        if line.round <= len(self._played):
            self._check(line)
            self._progress.stage(f"checking round {line.round} of {len(self._played)}")
        else:
            self._folder.add_round(line)
            self._progress.round(line)
        if self._is_pending and line.clients:  # an empty round would show little
            self._commit()
        is_last = line.round == self._state.setup.briefing.rounds
        if time.perf_counter() >= self._due and not (self._is_pending or is_last or self._state.unsaved):
            self._save()

    def _load(self) -> str | None:
        """Says why, if it cannot."""
        path = self._folder.path / STATE
        if self._state.unsaved:
            return f"the {self._state.unsaved} has no state_dict and load_state_dict of its own"
        if not path.exists():
            return "there is no checkpoint yet"
        try:
            saved = read_checkpoint(path)
        except UnreadableError as error:
            return f"the checkpoint cannot be read ({error})"
        if saved["code"] != self._state.code:
            return "the code has changed since the checkpoint"
        if saved["rounds"] >= len(self._played):
            raise UserError(f"{self._folder.path / ROUNDS} has lost lines. Restore it, or {START_ANEW}.")
        self._state.load_state_dict(saved["state"])
        self._restored, self._started = saved["rounds"], self._started - saved["seconds"]
        return None

    def _check(self, line: RoundLine) -> None:
        first = self._played[line.round - 1]
        if replace(line, seconds=first.seconds) == first:
            self._state.tally.seconds[-1] = first.seconds
            return
        fixes = ["Go on with the same code and objects, on the same kind of processor"]
        if self._restored:
            fixes.append(f"if one of your objects saves too little, delete {self._folder.path / STATE} first")
        raise UserError(
            f"Round {line.round} does not come out as it did in {self._folder.path}, and its noise must not cover two "
            f"different sums. {'; '.join(fixes)}; or {START_ANEW}."
        )

    def _save(self) -> None:
        began, state = time.perf_counter(), self._state
        saved = {"code": state.code, "rounds": state.rounds, "seconds": self.seconds, "state": state.state_dict()}
        try:
            write_checkpoint(self._folder.path / NEXT_STATE, saved)
        except TypeError as error:
            raise UserError(
                f"state_dict: {error}, which a checkpoint cannot. Give numbers, text, tensors and arrays, in lists, "
                f"sets and dicts. Then `fedpriv resume` goes on with {self._folder.path}."
            ) from error
        now, self._is_pending = time.perf_counter(), True
        self._due = now + max(self._every, _SPACING * (now - began)) if self._every else now

    def _commit(self) -> None:
        path = self._folder.path
        with writing(path / STATE):
            sync(path / ROUNDS)
            move(path / NEXT_STATE, path / STATE)
        self._is_pending = False
