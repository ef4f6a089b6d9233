"""The state of a reactor, and the rules that change it. Nothing here waits or does I/O."""
