"""Grain's datasets and its DataLoader."""
