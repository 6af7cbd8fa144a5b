"""What the model is shown: a request, adapted to its template. `adapter.py` is the way in."""
