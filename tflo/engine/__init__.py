"""The engine: a graph of nodes becomes one loop over keyed state. It knows no operator."""
