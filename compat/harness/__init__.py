"""Supervision and tracing inside an environment. Standard library only; Python 3.9 and later."""

# In a check's log and in each file of stacks. What follows it is the effect of the supervisor's own signals.
STOP_MARK = "[compat] stopping the check"
