"""What operators and housekeeping do to many jobs, or to a whole queue."""
