"""The catalog of a workspace's definitions, and the builder that runs them."""
