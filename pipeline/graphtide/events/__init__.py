"""The event model: MNSTPP (Moallemy-Oureh, Beddar-Wiesing et al.) with history features."""
