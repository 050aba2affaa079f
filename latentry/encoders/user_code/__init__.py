"""Import the user's own encoder, and work out what it computes with."""
