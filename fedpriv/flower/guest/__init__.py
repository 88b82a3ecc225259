"""A user's own `ClientApp`, unmodified, as the clients of a run."""

from fedpriv.flower.guest.choices import AppData, AppModel, FlowerApp
from fedpriv.flower.guest.engine import AppEngine, TurnError
from fedpriv.flower.guest.survey import Survey

__all__ = ["AppData", "AppEngine", "AppModel", "FlowerApp", "Survey", "TurnError"]
