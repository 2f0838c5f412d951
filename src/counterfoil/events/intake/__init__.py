"""Drafts of proposals, which are never stored, and their private submission to the organiser.

Submissions are off until `[intake]` gives a privacy notice and a retention period. They live in a store of their own,
so nothing that reads runs, knowledge or the catalogue can reach them, and no error or log repeats their text. What is
submitted is exactly what was previewed, on the terms that were shown. Only its owner can see or withdraw a proposal
from outside this machine. Nothing here publishes or schedules anything.
"""
