"""Reads the bytes of a file into a title and sections. Nothing here touches the network or the store.

The text says what a person who opens the file would read, or the file is named with what was left out. So every reader
marks raised and struck text with `inline`, sends its tables through `grid`, and reports to `Omissions`.

A parser may use any amount of time and memory, so the rest of the package reads files only through `process`.
A file that cannot be read raises an error that names it and the cause. A parser is imported when it is first needed.
"""
