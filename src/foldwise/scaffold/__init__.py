"""`foldwise init`: inferring a competition's settings from its files, and writing a workspace for it."""
