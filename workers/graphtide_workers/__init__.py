"""What runs as a process: the workers, the local broker and the command line."""
