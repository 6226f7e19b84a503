"""The paper's experiments on TCC: `python -m training paper`."""
