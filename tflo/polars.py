"""Importing this gives a Polars DataFrame and LazyFrame `.tflo(build, key=...)`."""

from tflo.accessor import Accessor
from tflo.extras import require

_api = require("polars", "polars").api
_api.register_dataframe_namespace("tflo")(Accessor)
_api.register_lazyframe_namespace("tflo")(Accessor)
