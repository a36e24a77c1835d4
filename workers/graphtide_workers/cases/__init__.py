"""From the alerts topic to cases, in the database and on the cases topic."""
