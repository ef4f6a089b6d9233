"""Backfills on Dask. `import tflo.dask` gives a Dask DataFrame the accessor."""

from tflo.extras import require

require("dask.dataframe", "dask")

from tflo.connect.dask.accessor import Backfill, DaskAccessor  # noqa: E402

__all__ = ["Backfill", "DaskAccessor"]
