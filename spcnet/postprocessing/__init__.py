"""From the network's proposals to cells: thresholds, suppression and corrections."""
