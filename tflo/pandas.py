"""Importing this gives a pandas DataFrame `.tflo(build, key=...)`."""

from tflo.accessor import Accessor
from tflo.extras import require

require("pandas", "pandas").api.extensions.register_dataframe_accessor("tflo")(Accessor)
