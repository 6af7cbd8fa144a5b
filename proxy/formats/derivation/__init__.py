"""Works out a row from the way in which a chat template renders a few small conversations."""
