"""From predictions to alerts, and from alerts to cases."""
