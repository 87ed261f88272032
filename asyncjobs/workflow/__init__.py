"""Workflows: the steps, children and waits of a running job, and putting it to sleep."""
