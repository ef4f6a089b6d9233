"""The description of a graph: its nodes, fields and options. Nothing here is compiled."""
