"""Choosing and claiming the jobs that a runner asks for."""
