"""What a posterior says about the rows that it was fitted to."""
