"""What operators ask of a queue. These return data, and know neither HTTP nor terminals."""
