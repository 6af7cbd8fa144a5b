"""One module for each format of call, with its fields, its reader, its writer and its grammar.

Every module here is loaded, so a new one needs no registering. base.py says what it must hold.
"""
