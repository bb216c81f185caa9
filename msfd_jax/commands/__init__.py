"""One module for each `msfd` command: its flags, and one library call."""
