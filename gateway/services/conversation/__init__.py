"""Voice agents: turn taking, the history, and replies from a language model and a voice."""
