"""Collaborative filtering: learners that predict a rating from its user and its item."""
