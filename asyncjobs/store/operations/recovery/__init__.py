"""Runners, and the jobs that their crashes leave behind."""
