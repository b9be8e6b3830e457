"""A publisher's log, replayed by its own clock through the rules of a live federation."""
