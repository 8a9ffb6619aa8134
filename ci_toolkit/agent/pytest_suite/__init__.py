"""The part of the agent that runs inside pytest."""
