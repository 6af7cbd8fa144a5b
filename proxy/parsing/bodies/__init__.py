"""The four ways in which a call spells its name and arguments."""
