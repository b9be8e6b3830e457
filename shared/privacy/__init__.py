"""How updates are hidden. `scheme` is the way in; the other modules are its parts."""
