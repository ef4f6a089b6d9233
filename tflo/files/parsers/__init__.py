"""Turns the text in a file's cells into numbers, times and labels."""
