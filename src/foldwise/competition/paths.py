"""The location of the competition file within a workspace."""

COMPETITION_FILE = "competition/competition.toml"
