"""The `observer=attribute` choice."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from fedpriv.attacks.needs import TABLE, Needs
from fedpriv.federation.behavior import Observer
from fedpriv.settings import Index


@dataclass(frozen=True, kw_only=True)
class AttributeInference(Observer):
    """Knows a training record's label and all of its columns but `column`, which may list a one-hot block."""

    needs: ClassVar[Needs] = (TABLE,)

    column: Index | str | tuple[Index, ...]  # a number counts features, and a name is that of a table's column
    bands: Annotated[int, Field(ge=2, le=32)] = 4  # of equal frequency, for a column with many values
    targets: Annotated[int, Field(ge=40)] = 4000  # at most so many members, and as many non-members
