"""What both products sample with: the loop, the step base, Ops and diagnostics."""
