"""The optimizer of every fit that is not the SDP, and the state that all fits share."""
