"""A load generator that measures how many real-time streams a gateway or moshi-server sustains."""
