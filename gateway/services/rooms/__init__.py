"""Mimi rooms: one producer and any number of listeners, optionally shared between replicas by Redis."""
