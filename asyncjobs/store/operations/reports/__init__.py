"""Listings, searches, counts and statistics."""
