"""From one inbox partition to predictions."""
