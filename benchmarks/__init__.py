"""tflo against its peers. docs/performance.md gives the method and says how to add a row."""
