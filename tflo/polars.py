"""Importing this gives a Polars DataFrame `.tflo(build, key=...)`."""

from tflo.accessor import Accessor
from tflo.extras import require

require("polars", "polars").api.register_dataframe_namespace("tflo")(Accessor)
