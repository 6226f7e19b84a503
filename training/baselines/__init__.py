"""The methods that SPCNet is compared with."""
