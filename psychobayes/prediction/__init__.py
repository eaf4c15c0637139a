"""Scoring of persons, and simulation of data."""
