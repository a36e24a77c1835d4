"""How state is held, whatever it means: named columns, the indexes into them, and copies of them."""
