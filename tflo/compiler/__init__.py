"""Turns a plan into machine code: the state's layout, generated source, and `@operator`."""
