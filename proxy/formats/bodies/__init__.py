"""One file for each way to write a call, with its fields, its reader and its grammar.

Every file here is loaded, so a new one needs no registering. proxy/formats/body.py says what it
must hold.
"""
