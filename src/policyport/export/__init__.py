"""The exporters, and the verification and publishing that they share."""
