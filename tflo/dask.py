"""Importing this gives a Dask DataFrame `.tflo(build, key=...)`."""

from tflo.connect.dask import DaskAccessor
from tflo.extras import require

require("dask.dataframe.extensions", "dask").register_dataframe_accessor("tflo")(DaskAccessor)
