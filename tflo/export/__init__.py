"""Exports a graph as a WebAssembly module, with the JavaScript that loads it."""
