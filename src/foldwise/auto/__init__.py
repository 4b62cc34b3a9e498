"""`foldwise auto`: a whole solution within a time limit, written as ordinary files."""
