"""Tables as people save them: `files` and `layout` find the rows, `cells` reads them and `features` encodes them."""

from fedpriv.data.tables.choices import Csv, Frame

__all__ = ["Csv", "Frame"]
