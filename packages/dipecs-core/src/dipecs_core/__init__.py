"""The DiPECS pipeline: air gap, windows, policy, traces and stores."""
