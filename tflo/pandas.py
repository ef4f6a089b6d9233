"""Importing this gives a pandas DataFrame `.tflo(build, key=...)`."""

from tflo.extras import require
from tflo.graph import Accessor

require("pandas", "pandas").api.extensions.register_dataframe_accessor("tflo")(Accessor)
