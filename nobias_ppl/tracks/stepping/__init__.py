"""What the step methods of both track models share."""
