"""The linear models under the verbs: passes over tiles of rows, and a loop on the host."""
