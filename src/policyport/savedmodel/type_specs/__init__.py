"""What a saved type spec says, and who supplies its class today."""
