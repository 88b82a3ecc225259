"""Tables as people save them: `files` and `layout` find the rows, `cells` reads them and `features` encodes them."""
