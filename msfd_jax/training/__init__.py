"""The trainer: methods, the step, the loop and what they store."""
