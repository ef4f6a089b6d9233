"""What is shown to people: diagrams, plots and progress bars."""
