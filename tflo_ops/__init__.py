"""The operators: `Expr` and its thin methods, and one small kernel for each."""
