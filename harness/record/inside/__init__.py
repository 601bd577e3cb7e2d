"""What runs in the jail, beside the candidate. Nothing that it reports is trusted."""
