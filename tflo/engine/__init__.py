"""The compiled core: keyed state, admission, watermarks and timers. It knows no operator."""
