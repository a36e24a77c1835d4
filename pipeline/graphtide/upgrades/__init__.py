"""What earlier releases stored, in today's formats. From format 3 on, names make this unnecessary."""
