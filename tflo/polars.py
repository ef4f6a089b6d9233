"""Importing this gives a Polars DataFrame `.tflo(build, key=...)`."""

from tflo.extras import require
from tflo.graph import Accessor

require("polars", "polars").api.register_dataframe_namespace("tflo")(Accessor)
