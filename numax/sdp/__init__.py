"""The trace-minimising SDP. The entry point is :func:`numax.sdp.column_generation.solve_sdp`."""
