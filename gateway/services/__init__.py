"""Policies that hold on every protocol. No service imports a web framework."""
