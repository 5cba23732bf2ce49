"""Asks the rules, makes their edits, and runs the program again until nothing more can be done."""
