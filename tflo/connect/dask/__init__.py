"""Backfills on Dask. `import tflo.dask` gives a Dask DataFrame the accessor."""

from tflo.extras import require

require("dask.dataframe", "dask")

from tflo.connect.dask.accessor import Accessor, Backfill  # noqa: E402

__all__ = ["Accessor", "Backfill"]
