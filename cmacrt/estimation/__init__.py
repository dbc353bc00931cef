"""Signal filters, the disturbance observer and contact detection."""
